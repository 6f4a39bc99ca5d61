"""A small blocking client for the agent's HTTP API."""

import codecs
import contextlib
import ipaddress
import json
import re
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit

from steppe.cli.http import dialing
from steppe.cli.http.dialing import TlsOptions
from steppe.cli.http.exchange import HttpResponse, TruncatedResponse, send
from steppe.model.errors import Invalid, SteppeError, Unavailable

Document: TypeAlias = dict[str, Any]

DEFAULT_ADDRESS = "http://127.0.0.1:4646"
WAIT_SECONDS = 30  # how long a blocking query waits for a change
RECONNECT_SECONDS = 300
_CREDENTIALS = re.compile(r"^(https?://)[^/]*@")
_DENIED = "Permission denied"  # the body of a 403 for a missing right
_NOT_FOUND = 404
_TRANSIENT_STATUSES = (502, 503, 504)  # an agent that is starting, or a proxy in front of one


class ApiError(SteppeError):
    """The agent answered with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{message} (HTTP {status})")
        self.status = status
        self.message = message


class AgentUnreachable(Unavailable):
    """The agent did not answer, or stopped answering."""


class ApiReply(NamedTuple):
    body: Any
    last_index: int
    next_token: str
    warning: str  # why the answer may not be the truth


def route(*segments: str) -> str:
    """A path below /v1 from names that may hold any character: `route("job", name, "plan")`."""
    return "".join("/" + quote(each, safe="", errors="surrogateescape") for each in segments)


class ApiClient:
    """Calls one agent's HTTP API.

    Paths leave out `/v1`. Keyword arguments are query parameters, and one that is None is left out.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        namespace: str = "",
        region: str = "",
        token: str = "",
        tls: TlsOptions = TlsOptions(),  # noqa: B008 (immutable)
    ) -> None:
        self.full_address = address.rstrip("/") or DEFAULT_ADDRESS
        self.address = _CREDENTIALS.sub(r"\1", self.full_address)  # without any password
        self.namespace = namespace
        self.region = region
        self.token = token.strip()
        self.tls = tls
        self.more_headers: dict[str, str] = {}

    def scoped(self, namespace: str | None, region: str | None = None) -> "ApiClient":
        """A copy of this client for another namespace or region. An empty one is unchanged."""
        return ApiClient(
            self.full_address,
            namespace=namespace or self.namespace,
            region=region or self.region,
            token=self.token,
            tls=self.tls,
        )

    def get(self, path: str, /, **query: object) -> Any:
        return self.request("GET", path, **query).body

    def get_if_present(self, path: str, /, **query: object) -> Any:
        """Like `get`, but returns None on a 404."""
        try:
            return self.get(path, **query)
        except ApiError as error:
            if error.status != _NOT_FOUND:
                raise
            return None

    def put(self, path: str, body: object = None, /, **query: object) -> Any:
        return self.request("PUT", path, body, **query).body

    def delete(self, path: str, body: object = None, /, **query: object) -> Any:
        return self.request("DELETE", path, body, **query).body

    def request(self, method: str, path: str, body: object = None, /, **query: object) -> ApiReply:
        # A blocking query that outlasts its wait has lost its connection. Other calls may be slow.
        timeout = 2 * WAIT_SECONDS if "wait" in query else None
        with self._send(method, path, body, query, timeout) as response, self._network_errors():
            content = response.read()
        try:
            decoded = json.loads(content) if content.strip() else None
            index = int(response.headers.get("x-nomad-index") or 0)
        except ValueError:
            raise Invalid(f"{self.address} did not answer with JSON. Is it an agent?") from None
        warning = unquote(response.headers.get("x-steppe-warning", ""))
        return ApiReply(decoded, index, response.headers.get("x-nomad-nexttoken", ""), warning)

    def watch(self, path: str, notify: Callable[[str], None], /, **query: object) -> Iterator[Any]:
        """Yield the response now and after each change. Survives a restart of the agent."""
        index = 0
        while True:
            wait = {"index": index, "wait": f"{WAIT_SECONDS}s"} if index else {}
            reply = self.get_with_retry(path, notify, **(wait | query))
            yield reply.body
            if not reply.last_index:
                time.sleep(0.2)  # nothing to block on, as behind a proxy that drops headers
            index = reply.last_index

    def get_with_retry(
        self, path: str, notify: Callable[[str], None], /, **query: object
    ) -> ApiReply:
        """GET, retrying transient errors for RECONNECT_SECONDS. `notify` is told of the first."""
        deadline = None
        while True:
            try:
                return self.request("GET", path, **query)
            except (AgentUnreachable, ApiError) as error:
                if not is_transient(error) or time.monotonic() > (deadline or float("inf")):
                    raise
                if deadline is None:
                    deadline = time.monotonic() + RECONNECT_SECONDS
                    notify(f"Waiting for the agent at {self.address} to come back")
            time.sleep(0.25)

    def stream(self, path: str, /, **query: object) -> Iterator[bytes]:
        return self.exchange("GET", path, None, query)

    def exchange(
        self, method: str, path: str, body: object, query: Mapping[str, object]
    ) -> Iterator[bytes]:
        """Send any request, and yield the response's bytes as they arrive."""
        with self._send(method, path, body, query) as response, self._network_errors():
            yield from response

    def stream_json(self, path: str, /, **query: object) -> Iterator[Document]:
        """Yield each object of a stream of concatenated JSON objects."""
        decoder, pending = json.JSONDecoder(), ""
        for text in codecs.iterdecode(self.stream(path, **query), "utf-8", "replace"):
            pending = (pending + text).lstrip()
            with contextlib.suppress(ValueError):  # the object is still incomplete
                while pending.rstrip().endswith("}"):
                    document, end = decoder.raw_decode(pending)
                    pending = pending[end:].lstrip()
                    yield document

    def target(self, path: str, query: Mapping[str, object]) -> str:
        """The part of a request's URL after the host."""
        scope = {"namespace": self.namespace or None, "region": self.region or None}
        given = {
            key: str(value).lower() if isinstance(value, bool) else value
            for key, value in {**scope, **query}.items()
            if value is not None
        }
        encoded = urlencode(given, doseq=True, errors="surrogateescape")
        return f"{self.url.path}/v1{path}?{encoded}".removesuffix("?")

    @property
    def socket_path(self) -> str:
        return self.address.removeprefix("unix://") if self.address.startswith("unix://") else ""

    @property
    def url(self) -> SplitResult:
        if self.socket_path:
            return urlsplit("http://localhost")
        with contextlib.suppress(ValueError):
            url = urlsplit(self.full_address)
            if url.scheme in ("http", "https") and url.hostname and url.port != 0:
                return url
        raise Invalid(f'"{self.address}" is not an address such as {DEFAULT_ADDRESS}')

    @property
    def headers(self) -> dict[str, str]:
        if not (self.token.isascii() and self.token.isprintable()):
            raise Invalid("the token holds characters that no token has")
        return self.more_headers | ({"X-Nomad-Token": self.token} if self.token else {})

    def proxy(self) -> str | None:
        """The proxy that the environment names for the agent. Loopback never has one."""
        if _is_loopback(self.url.hostname or ""):
            return None
        import urllib.request

        proxy = urllib.request.getproxies().get(self.url.scheme)
        if not proxy or urllib.request.proxy_bypass(self.url.netloc):
            return None
        scheme, _, rest = proxy.partition("://") if "://" in proxy else ("http", "", proxy)
        if scheme.lower() != "http":
            variable = f"{self.url.scheme.upper()}_PROXY"
            raise Invalid(f"{variable} must name an http:// proxy, not one at {scheme}://")
        return f"http://{rest}"

    @contextlib.contextmanager
    def _send(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, object],
        timeout: float | None = None,
    ) -> Iterator[HttpResponse]:
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.ExitStack() as stack:
            with self._network_errors():
                url, target = self.url, self.target(path, query)
                headers = {"Host": dialing.authority(url), "Accept-Encoding": "identity"}
                headers |= self.headers | dialing.basic_auth(url, "Authorization")
                proxy = urlsplit(named) if (named := self.proxy()) else None
                if proxy and url.scheme == "http":
                    target = f"http://{headers['Host']}{target}"
                    headers |= dialing.basic_auth(proxy)
                connection = self._connect(url, proxy, stack)
                connection.settimeout(timeout)
                content = content if method in ("GET", "DELETE") else content or b""
                response = send(connection, f"{method} {target}", headers, content)
                if response.status >= 300:
                    message = response.read().decode(errors="replace").strip()
                    if message == _DENIED and not (self.token or self.more_headers):
                        message += ": no token was sent"
                    raise ApiError(response.status, message or response.reason)
            yield response

    def _connect(
        self, url: SplitResult, proxy: SplitResult | None, stack: contextlib.ExitStack
    ) -> socket.socket:
        if self.socket_path:
            return stack.enter_context(dialing.dial_unix(self.socket_path))
        if url.scheme == "http":
            return stack.enter_context(dialing.dial_tcp(proxy or url))
        context, name = self.tls.ssl_context(), self.tls.tls_server_name or url.hostname
        connection = stack.enter_context(dialing.dial_tcp(proxy or url))
        if proxy:
            dialing.tunnel(connection, proxy, url)
        return stack.enter_context(context.wrap_socket(connection, server_hostname=name))

    @contextlib.contextmanager
    def _network_errors(self) -> Iterator[None]:
        """Turn a network error into `AgentUnreachable`."""
        try:
            yield
        except TruncatedResponse:
            raise AgentUnreachable(f"the agent at {self.address} stopped answering") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error).strip()
            is_absent = isinstance(error, ConnectionRefusedError)
            remedy = '. Start one with "steppe up", or set NOMAD_ADDR.' if is_absent else ""
            raise AgentUnreachable(
                f"cannot reach an agent at {self.address}: {cause}{remedy}"
            ) from None


def is_transient(error: SteppeError) -> bool:
    """Whether a retry of the same request may succeed."""
    if isinstance(error, ApiError):
        return error.status in _TRANSIENT_STATUSES or "No cluster leader" in error.message
    return isinstance(error, AgentUnreachable)


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
