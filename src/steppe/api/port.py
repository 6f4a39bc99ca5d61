"""The HTTP port: it counts connections, and takes API requests straight to their handler."""

import asyncio
import resource
from collections import Counter
from collections.abc import Awaitable
from typing import Any

from aiohttp import web

from steppe.api.app import API, CONNECTION_OPTIONS, Api
from steppe.api.errors import Overloaded, TooMany, refuse
from steppe.api.load import MAX_CONNECTIONS
from steppe.api.router import PREFIX
from steppe.model.errors import SteppeError

_VITAL_SIGNS = ("/v1/agent/health", "/v1/metrics")


class HttpRunner(web.AppRunner):
    def __init__(self, app: web.Application, per_client: int, **options: Any) -> None:
        """A limit of 0 is none."""
        if len(app.middlewares) != 1:
            raise TypeError("API requests on the HTTP port would go round an added middleware")
        super().__init__(app, **options)
        self._per_client = per_client

    async def _make_server(self) -> web.Server:
        return _Port(self.app[API], await super()._make_server(), _Seats(self._per_client))


class _Seats:
    """Half of the open files at most, so that nodes, tasks and the database have the rest."""

    def __init__(self, per_client: int) -> None:
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most, self._per_client = min(MAX_CONNECTIONS, files // 2), per_client
        self._most_standing = self._most // 2
        self.seated: dict[web.RequestHandler, str] = {}
        self._standing: dict[web.RequestHandler, str] = {}  # until they ask, and are told why
        self._of_client: Counter[str] = Counter()

    def arrive(self, connection: web.RequestHandler, client: str) -> None:
        self._standing[connection] = client
        if self.seat(connection) and len(self._standing) > self._most_standing:
            del self._standing[oldest := next(iter(self._standing))]
            oldest.force_close()

    def seat(self, connection: web.RequestHandler) -> SteppeError | None:
        """Seat one that stands, or say why not."""
        if (client := self._standing.get(connection)) is None:
            return Overloaded("the connection was closed, to make room for others")
        if 0 < self._per_client <= self._of_client[client]:
            return TooMany(
                f"{client} already has {self._per_client} connections to this agent: "
                "reuse or close some, or raise limits.http_max_conns_per_client"
            )
        if len(self.seated) >= self._most:
            return Overloaded(
                f"this agent already has {self._most:,} connections: try again, or ask another"
            )
        self.seated[connection] = self._standing.pop(connection)
        self._of_client[client] += 1
        return None

    def leave(self, connection: web.RequestHandler) -> None:
        self._standing.pop(connection, None)
        if (client := self.seated.pop(connection, None)) is not None:
            self._of_client[client] -= 1
            if not self._of_client[client]:
                del self._of_client[client]


class _Port(web.Server):
    """aiohttp's routing, which the API does not use, would be a fifth of the cost of a read."""

    def __init__(self, api: Api, app: web.Server, seats: _Seats) -> None:
        super().__init__(self._serve, request_factory=app.request_factory, **CONNECTION_OPTIONS)
        self._api, self._app, self._seats = api, app.request_handler, seats

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        peer = transport.get_extra_info("peername")  # None if it has left already
        self._seats.arrive(handler, peer[0] if peer else "")

    def connection_lost(
        self, handler: web.RequestHandler, exc: BaseException | None = None
    ) -> None:
        super().connection_lost(handler, exc)
        self._seats.leave(handler)

    def _serve(self, http: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        if http.protocol not in self._seats.seated and (refusal := self._seats.seat(http.protocol)):
            return self._turn_away(http, refusal)
        is_plain = http.raw_path.startswith(PREFIX) and "Expect" not in http.headers
        if is_plain and not self._api.objection(http):
            return self._api.handle(http)
        return self._app(http)

    async def _turn_away(self, http: web.BaseRequest, refusal: SteppeError) -> web.StreamResponse:
        """A busy agent must not be taken for a dead one."""
        response = await self._app(http) if http.path in _VITAL_SIGNS else refuse(refusal)
        response.force_close()
        return response
