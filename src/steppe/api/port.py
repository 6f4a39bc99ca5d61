"""The server on the HTTP port: it limits connections, and bypasses aiohttp's router for the API."""

import asyncio
import contextlib
import resource
from collections import Counter
from collections.abc import AsyncIterator, Awaitable

from aiohttp import hdrs, web

from steppe.api.app import API, CONNECTION_OPTIONS, Api, app_runner
from steppe.api.errors import Overloaded, TooManyConnections, error_response
from steppe.api.load import MAX_CONNECTIONS
from steppe.api.router import PREFIX
from steppe.model.errors import SteppeError

_ALWAYS_ANSWERED = ("/v1/agent/health", "/v1/metrics")


@contextlib.asynccontextmanager
async def http_port(
    app: web.Application, per_client: int, shutdown_seconds: float
) -> AsyncIterator[web.BaseRunner]:
    """Serve the application with connection limits. A `per_client` of 0 means no limit."""
    if len(app.middlewares) != 1:
        raise TypeError("API requests on the HTTP port would go round an added middleware")
    async with app_runner(app, shutdown_seconds) as inner:
        assert inner.server
        server = _PortServer(app[API], inner.server, ConnectionLimiter(per_client))
        runner = web.ServerRunner(server, shutdown_timeout=shutdown_seconds)
        await runner.setup()
        try:
            yield runner
        finally:
            await runner.cleanup()


class ConnectionLimiter:
    """Caps the HTTP port's connections, in all and for each client address.

    It admits at most half of the open-file limit, so that nodes, tasks and the database have the
    rest. A connection over a limit stays open until its first request, to be told why.
    """

    def __init__(self, per_client: int) -> None:
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._limit, self._per_client = min(MAX_CONNECTIONS, files // 2), per_client
        self._waiting_limit = self._limit // 2
        self.admitted: dict[web.RequestHandler, str] = {}  # with each one's client address
        self._waiting: dict[web.RequestHandler, str] = {}  # open, but over a limit
        self._of_client: Counter[str] = Counter()

    def add(self, connection: web.RequestHandler, client: str) -> None:
        """Track a new connection. If too many are waiting, the oldest of those is closed."""
        self._waiting[connection] = client
        if self.try_admit(connection) and len(self._waiting) > self._waiting_limit:
            del self._waiting[oldest := next(iter(self._waiting))]
            oldest.force_close()

    def try_admit(self, connection: web.RequestHandler) -> SteppeError | None:
        """Admit a waiting connection, or return the error to answer it with."""
        if (client := self._waiting.get(connection)) is None:
            return Overloaded("the connection was closed, to make room for others")
        if 0 < self._per_client <= self._of_client[client]:
            return TooManyConnections(
                f"{client} already has {self._per_client} connections to this agent: "
                "reuse or close some, or raise limits.http_max_conns_per_client"
            )
        if len(self.admitted) >= self._limit:
            return Overloaded(
                f"this agent already has {self._limit:,} connections: try again, or ask another"
            )
        self.admitted[connection] = self._waiting.pop(connection)
        self._of_client[client] += 1
        return None

    def remove(self, connection: web.RequestHandler) -> None:
        self._waiting.pop(connection, None)
        if (client := self.admitted.pop(connection, None)) is not None:
            self._of_client[client] -= 1
            if not self._of_client[client]:
                del self._of_client[client]


class _PortServer(web.Server):
    """Passes API requests straight to `Api.handle`, and all others to the aiohttp application.

    The API does not use aiohttp's routing, which would be a fifth of the cost of a read.
    """

    def __init__(self, api: Api, app: web.Server, limiter: ConnectionLimiter) -> None:
        super().__init__(self._serve, request_factory=app.request_factory, **CONNECTION_OPTIONS)
        self._api, self._app, self._limiter = api, app.request_handler, limiter

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        peer = transport.get_extra_info("peername")  # None if the peer has already gone
        self._limiter.add(handler, peer[0] if peer else "")

    def connection_lost(
        self, handler: web.RequestHandler, exc: BaseException | None = None
    ) -> None:
        super().connection_lost(handler, exc)
        self._limiter.remove(handler)

    def _serve(self, http: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        limiter, connection = self._limiter, http.protocol
        if connection not in limiter.admitted and (error := limiter.try_admit(connection)):
            return self._reject(http, error)
        is_plain = http.raw_path.startswith(PREFIX) and hdrs.EXPECT not in http.headers
        if is_plain and not self._api.rejection(http):
            return self._api.handle(http)
        return self._app(http)

    async def _reject(self, http: web.BaseRequest, error: SteppeError) -> web.StreamResponse:
        """Answer a connection that is over a limit, and close it.

        Health and metrics are still served, so that a busy agent is not mistaken for a dead one.
        """
        response = await self._app(http) if http.path in _ALWAYS_ANSWERED else error_response(error)
        response.force_close()
        return response
