"""Building responses: JSON with Nomad's headers, and streams."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from email.utils import formatdate
from functools import lru_cache
from time import time

import msgspec
from aiohttp import HttpVersion11, hdrs, web
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict

from steppe.api.request import ApiRequest
from steppe.model.errors import SteppeError

log = logging.getLogger(__name__)

encode = msgspec.json.Encoder().encode

JSON = "application/json"

_OK = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
    b"Date: %b\r\n%bContent-Length: %d\r\n\r\n%b"
)
_INDEX_HEADERS = b"X-Nomad-Index: %d\r\nX-Nomad-KnownLeader: true\r\nX-Nomad-LastContact: 0\r\n"


class _FastResponse(web.Response):
    """A 200 that is sent in one write, as aiohttp's way costs as much as the rest of a read.

    It falls back on aiohttp's way if the status or the headers were touched, or if the connection
    is to close.
    """

    _is_sent = _has_headers = False

    def __init__(self, body: bytes, index: int | None) -> None:
        super().__init__()
        self._content, self._index = body, index

    @property
    def headers(self) -> CIMultiDict[str]:
        if not self._has_headers:
            self._has_headers = True
            super().headers.update(headers_of(self._index))
        return super().headers

    @property
    def keep_alive(self) -> bool | None:
        return self._is_sent or super().keep_alive

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        stays_open = request.keep_alive and super().keep_alive is None
        is_untouched = self.status == web.HTTPOk.status_code and not self._has_headers
        is_usual = stays_open and request.version == HttpVersion11 and is_untouched
        if not (is_usual and (transport := request.transport) and not transport.is_closing()):
            self.body = self._content
            self.headers[hdrs.CONTENT_TYPE] = JSON
            return await super().prepare(request)
        index = b"" if self._index is None else _INDEX_HEADERS % (self._index or 1)
        transport.write(_OK % (_date(int(time())), index, len(self._content), self._content))
        self._is_sent = True
        if transport.get_write_buffer_size():
            await request.writer.drain()
        return request.writer

    async def write_eof(self, data: bytes = b"") -> None:
        if not self._is_sent:
            await super().write_eof(data)


@lru_cache(1)
def _date(second: int) -> bytes:
    return formatdate(second, usegmt=True).encode()


def reply(
    request: ApiRequest, value: object, index: int | None = None, next_token: str = ""
) -> web.Response:
    """A JSON response. With an `index`, it has the headers that blocking queries need."""
    body = encode(value)
    if request.is_pretty:
        body = msgspec.json.format(body, indent=4) + b"\n"
    if next_token:
        return web.Response(body=body, headers=headers_of(index, next_token))
    return _FastResponse(body, index)


def headers_of(index: int | None, next_token: str = "") -> dict[str, str]:
    headers = {"Content-Type": JSON}
    if index is not None:
        headers["X-Nomad-Index"] = str(index or 1)  # a caller that sent back 0 would not block
        headers["X-Nomad-KnownLeader"] = "true"
        headers["X-Nomad-LastContact"] = "0"
    if next_token:
        headers["X-Nomad-NextToken"] = next_token
    return headers


def stream_response(content_type: str) -> web.StreamResponse:
    return web.StreamResponse(
        headers={"Content-Type": content_type, "X-Content-Type-Options": "nosniff"}
    )


@contextlib.asynccontextmanager
async def streaming(
    request: ApiRequest, response: web.StreamResponse, heartbeat: bytes = b"", every: float = 1
) -> AsyncIterator[asyncio.Lock]:
    """Send the headers, then the heartbeat, if any, between whatever the block writes.

    Hold the yielded lock across writes that a heartbeat must not split. A write waits for a slow
    reader. An error comes too late for a status, so it closes the connection: the reader then
    cannot mistake a partial stream for a complete one.
    """
    heartbeats, write_lock = None, asyncio.Lock()
    try:
        await response.prepare(request.http)
        request.started_response = response
        if heartbeat:
            heartbeats = asyncio.create_task(
                _send_heartbeats(request, response, heartbeat, every, write_lock)
            )
        yield write_lock
    except (SteppeError, ConnectionError) as error:
        log.debug("the stream of %s ended early: %s", request.http.rel_url.raw_path, error)
        if transport := request.http.transport:
            transport.close()
    finally:
        if heartbeats:
            heartbeats.cancel()


async def _send_heartbeats(
    request: ApiRequest,
    response: web.StreamResponse,
    heartbeat: bytes,
    every: float,
    write_lock: asyncio.Lock,
) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            await asyncio.sleep(every)
            if (transport := request.http.transport) and transport.get_write_buffer_size():
                continue  # or heartbeats would pile up for hours behind a stalled reader
            async with write_lock:
                await response.write(heartbeat)
