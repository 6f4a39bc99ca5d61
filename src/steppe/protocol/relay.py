"""Relaying between two WebSockets."""

import asyncio
import contextlib
from typing import TypeAlias

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web

Socket: TypeAlias = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def splice(one: Socket, other: Socket) -> None:
    """Copy messages in both directions until either socket closes."""
    async with asyncio.TaskGroup() as pumps:
        pumps.create_task(_pump(one, other))
        pumps.create_task(_pump(other, one))


async def _pump(source: Socket, sink: Socket) -> None:
    """Copy messages one way, and then the close code and reason, which carry any error."""
    while (message := await source.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
        data = message.data.encode() if message.type is WSMsgType.TEXT else message.data
        with contextlib.suppress(ConnectionError):  # the other pump sees that too, and closes
            await sink.send_frame(data, message.type)
    if message.type is WSMsgType.CLOSE:
        await sink.close(
            code=message.data or WSCloseCode.OK, message=(message.extra or "").encode()
        )
    elif message.type is not WSMsgType.CLOSING:
        await sink.close(code=WSCloseCode.INTERNAL_ERROR, message=b"the relayed connection broke")
