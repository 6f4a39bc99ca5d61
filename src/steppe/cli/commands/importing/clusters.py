"""API access to the source and the target of an import. Only the target can be written to."""

import contextlib
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from steppe.cli.http.client import (
    WAIT_SECONDS,
    AgentUnreachable,
    ApiClient,
    ApiError,
    ApiReply,
    Document,
)
from steppe.model.errors import Forbidden, Invalid, SteppeError, Unavailable

_REJECTED_STATUSES = (400, 404, 409, 413, 422, 501)  # fail one item, not the whole import


class WriteRejected(SteppeError):
    """The target rejected one item. The import carries on with the next."""


class ClusterReader:
    """Read-only access to a cluster. Its errors name the cluster."""

    def __init__(self, role: str, client: ApiClient, token_flag: str, page_size: int) -> None:
        self.name = f"the {role} at {client.address}"
        self._client, self._token_flag, self._page_size = client, token_flag, page_size

    def read(self, path: str, /, **query: object) -> Any:
        """GET a record. Returns None on a 404."""
        reply = self._get(path, **query)
        return reply.body if reply else None

    def list_all(self, path: str, /, **query: object) -> Iterator[Document]:
        """Yield the records of every page, or none if the Nomad is too old to have the route."""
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
        """Whether ACLs are enabled.

        Raises Forbidden for any but a management token, since lists silently omit what a token may
        not see.
        """
        with self._api_errors("GET", "/acl/token/self"):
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
            raise self._forbidden("the token lacks rights, so its lists would leave things out")
        return True

    def _get(self, path: str, /, **query: object) -> ApiReply | None:
        with self._api_errors("GET", path):
            try:
                return self._request(path, **query)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
        return None

    def _request(self, path: str, /, **query: object) -> ApiReply:
        # `wait` without `index` does not block. It only turns on the client's timeout.
        return self._client.request("GET", path, wait=f"{WAIT_SECONDS}s", **query)

    @contextlib.contextmanager
    def _api_errors(self, method: str, path: str) -> Iterator[None]:
        try:
            yield
        except AgentUnreachable as error:
            cause = getattr(error.__context__, "strerror", None) or error.__context__
            raise Unavailable(f"cannot reach {self.name}: {cause}") from None
        except ApiError as error:
            if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise self._forbidden(f"{method} /v1{path}: {error}") from None
            raise Unavailable(f"{self.name}: {method} /v1{path}: {error}") from None

    def _forbidden(self, cause: str) -> Forbidden:
        cause = cause if self._client.token else "permission denied without a token"
        return Forbidden(f"{self.name}: {cause}. Give a management token with {self._token_flag}.")


class TargetCluster(ClusterReader):
    """The Steppe cluster that the import writes to."""

    def confirm_is_steppe(self) -> None:
        """Fail unless the target is Steppe. Sends no token, in case it is a Nomad by mistake."""
        anonymous = ApiClient(self._client.full_address, tls=self._client.tls)
        with self._api_errors("GET", "/intentions"):
            try:
                anonymous.get("/intentions", wait=f"{WAIT_SECONDS}s")  # a route that Nomad lacks
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    remedy = "Name Steppe with -address or NOMAD_ADDR."
                    raise Invalid(f"{self.name} is not a Steppe agent. {remedy}") from None
                if error.status != HTTPStatus.FORBIDDEN:
                    raise

    def write(self, path: str, body: object, /, **query: object) -> None:
        with self._api_errors("PUT", path):
            try:
                self._client.put(path, body, **query)
            except ApiError as error:
                if error.status == HTTPStatus.CONFLICT:  # its text may hold a variable's values
                    raise WriteRejected("it appeared on the target meanwhile") from None
                if error.status in _REJECTED_STATUSES:
                    raise WriteRejected(error.message) from None
                raise
