"""Answers: JSON with Nomad's headers, and streams."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web

from steppe.api.request import Request
from steppe.model.errors import Refusal

log = logging.getLogger(__name__)

encode = msgspec.json.Encoder().encode

JSON = "application/json"


def reply(
    request: Request, value: object, index: int | None = None, next_token: str = ""
) -> web.Response:
    body = encode(value)
    if request.is_pretty:
        body = msgspec.json.format(body, indent=4) + b"\n"
    return web.Response(body=body, headers=headers_of(index, next_token))


def headers_of(index: int | None, next_token: str = "") -> dict[str, str]:
    headers = {"Content-Type": JSON}
    if index is not None:
        headers["X-Nomad-Index"] = str(index or 1)  # a caller that sent back 0 would not block
        headers["X-Nomad-KnownLeader"] = "true"
        headers["X-Nomad-LastContact"] = "0"
    if next_token:
        headers["X-Nomad-NextToken"] = next_token
    return headers


def stream_of(content_type: str) -> web.StreamResponse:
    return web.StreamResponse(
        headers={"Content-Type": content_type, "X-Content-Type-Options": "nosniff"}
    )


@contextlib.asynccontextmanager
async def streaming(
    request: Request, response: web.StreamResponse, heartbeat: bytes = b"", every: float = 1
) -> AsyncIterator[asyncio.Lock]:
    """Send the headers, then the heartbeat, if any, between whatever the block writes.

    Writes that belong together hold the lock. A write waits for a slow reader. It is too late for
    a status, so a refusal cuts the connection: the reader must not take a part for the whole.
    """
    beating, unbroken = None, asyncio.Lock()
    try:
        await response.prepare(request.http)
        request.begun = response
        if heartbeat:
            beating = asyncio.create_task(_beat(response, heartbeat, every, unbroken))
        yield unbroken
    except (Refusal, ConnectionError) as error:
        log.debug("the stream of %s ended early: %s", request.http.rel_url.raw_path, error)
        if transport := request.http.transport:
            transport.close()
    finally:
        if beating:
            beating.cancel()


async def _beat(
    response: web.StreamResponse, heartbeat: bytes, every: float, unbroken: asyncio.Lock
) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            await asyncio.sleep(every)
            async with unbroken:
                await response.write(heartbeat)
