"""The two ends of an import. Each has its own client, and only the target can be written to."""

import contextlib
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from steppe.cli.http.client import WAIT_SECONDS, ApiError, Client, Document, Reply, Unreachable
from steppe.model.errors import Forbidden, Invalid, SteppeError, Unavailable

_REFUSED = (400, 404, 409, 413, 422, 501)  # of one thing, so the next may do better


class Refused(SteppeError):
    """The target will not take this one thing."""


class Cluster:
    """Only reads."""

    def __init__(self, role: str, client: Client, token_flag: str, page_size: int) -> None:
        self.name = f"the {role} at {client.address}"
        self._client, self._token_flag, self._page_size = client, token_flag, page_size

    def read(self, path: str, /, **query: object) -> Any:
        """None where there is no such thing."""
        reply = self._get(path, **query)
        return reply.body if reply else None

    def listed(self, path: str, /, **query: object) -> Iterator[Document]:
        """Every page. A Nomad that is too old to have the route has nothing to list."""
        seen: set[str] = set()
        token = None
        while reply := self._get(path, per_page=self._page_size, next_token=token, **query):
            yield from reply.body or ()
            if not (token := reply.next_token):
                return
            if token in seen:
                raise Unavailable(f"{self.name} gives the same page of /v1{path} again and again")
            seen.add(token)
        if token:
            raise Unavailable(f"{self.name} has no next page of /v1{path}, though it named one")

    def has_acls(self) -> bool:
        """Raises Forbidden unless the token sees everything: a list hides what it may not see."""
        with self._asking("GET", "/acl/token/self"):
            try:
                token = self._request("/acl/token/self").body
            except ApiError as error:
                if "ACL support disabled" in error.message:
                    return False
                raise
        if not isinstance(token, dict) or "AccessorID" not in token:
            raise Invalid(f"{self.name} does not answer as an agent does. Check the address.")
        if token["AccessorID"] == "acls-disabled":
            return False
        if token["Type"] != "management":
            raise self._lacks_rights("the token lacks rights, so its lists would leave things out")
        return True

    def _get(self, path: str, /, **query: object) -> Reply | None:
        with self._asking("GET", path):
            try:
                return self._request(path, **query)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
        return None

    def _request(self, path: str, /, **query: object) -> Reply:
        # With no index nothing is held, but the client gives up on an agent that falls silent.
        return self._client.request("GET", path, wait=f"{WAIT_SECONDS}s", **query)

    @contextlib.contextmanager
    def _asking(self, method: str, path: str) -> Iterator[None]:
        try:
            yield
        except Unreachable as error:
            cause = getattr(error.__context__, "strerror", None) or error.__context__
            raise Unavailable(f"cannot reach {self.name}: {cause}") from None
        except ApiError as error:
            if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise self._lacks_rights(f"{method} /v1{path}: {error}") from None
            raise Unavailable(f"{self.name}: {method} /v1{path}: {error}") from None

    def _lacks_rights(self, cause: str) -> Forbidden:
        cause = cause if self._client.token else "permission denied without a token"
        return Forbidden(f"{self.name}: {cause}. Give a management token with {self._token_flag}.")


class Target(Cluster):
    def confirm_is_steppe(self) -> None:
        """Asks with no token, so that a Nomad named by mistake is sent nothing at all."""
        stranger = Client(self._client.full_address, tls=self._client.tls)
        with self._asking("GET", "/intentions"):
            try:
                stranger.get("/intentions", wait=f"{WAIT_SECONDS}s")  # a route that Nomad lacks
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    remedy = "Name Steppe with -address or NOMAD_ADDR."
                    raise Invalid(f"{self.name} is not a Steppe agent. {remedy}") from None
                if error.status != HTTPStatus.FORBIDDEN:
                    raise

    def write(self, path: str, body: object, /, **query: object) -> None:
        with self._asking("PUT", path):
            try:
                self._client.put(path, body, **query)
            except ApiError as error:
                if error.status == HTTPStatus.CONFLICT:  # its text may hold a variable's values
                    raise Refused("it appeared on the target meanwhile") from None
                if error.status in _REFUSED:
                    raise Refused(error.message) from None
                raise
