"""Channels between agents: MessagePack over WebSockets, which the node dials."""

import asyncio
import contextlib
from collections.abc import Mapping
from functools import cache
from typing import Any, Generic, Protocol, cast

import aiohttp
import msgspec
from aiohttp import web
from msgspec.structs import replace

from steppe.base.caches import SizedCache
from steppe.model.job import Job
from steppe.protocol.calls import Answer, Answering, Calling, FromCaller
from steppe.protocol.channel import ChannelClosed, In, Out
from steppe.protocol.headers import TOKEN_HEADER
from steppe.protocol.lookups import Found, Lookup
from steppe.protocol.relay import splice
from steppe.protocol.salvage import salvage
from steppe.protocol.session import Assignments, FromNode, FromServer, NodeSession, ServerSession
from steppe.protocol.transport import ConnectionDropped, Transport

# 0.1.0 accepts no other number. Changes to messages are negotiated as features instead.
PROTOCOL_VERSION = 1
VERSION_HEADER = "Steppe-Protocol"
REFUSAL_HEADER = "Steppe-Refusal"  # the body of a refused handshake does not reach the dialer
LOCKED_HEADER = "Steppe-Locked"  # in the refusal of a caller without TLS
RELAYED_HEADER = "Steppe-Relayed"
SESSION_PATH = "/node/session"
CALL_PATH = "/node/call/{ticket}"

_LARGEST_MESSAGE = 256 << 20
_DIAL_SECONDS = 5
_CLOSE_SECONDS = 1

_encode = msgspec.msgpack.Encoder().encode
_decoder_of = cache(msgspec.msgpack.Decoder)  # decoders are slow to make, and large
_shared_frames: SizedCache[Lookup, tuple[Found, bytes]] = SizedCache(64 << 20)
_encoded_jobs: SizedCache[int, tuple[Job, msgspec.Raw]] = SizedCache(32 << 20)


class Dialer(Protocol):
    """How a node connects to the server at `host:port`. Both methods raise ChannelClosed."""

    async def session(self, address: str) -> NodeSession: ...

    async def call(self, address: str, ticket: str) -> Answering: ...


class WebSocketChannel(Generic[In, Out]):
    def __init__(
        self, socket: web.WebSocketResponse | aiohttp.ClientWebSocketResponse, incoming: Any
    ) -> None:
        self._socket, self._incoming = socket, incoming
        self._decoder: msgspec.msgpack.Decoder[In] = _decoder_of(incoming)

    async def receive(self) -> In:
        frame = await self._socket.receive()
        if frame.type is not aiohttp.WSMsgType.BINARY:
            raise ChannelClosed("the connection has ended")
        try:
            return self._decoder.decode(frame.data)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if self._incoming in (FromNode, FromServer):  # one bad record must not end a session
                with contextlib.suppress(ValueError):
                    return cast(In, salvage(frame.data, self._incoming, str(error)))
            raise ChannelClosed(f"unreadable message: {error}") from error

    async def send(self, message: Out) -> None:
        try:
            await self._socket.send_bytes(_frame(message))
        except ConnectionError as error:
            raise ChannelClosed("the connection has ended") from error

    async def close(self) -> None:
        with contextlib.suppress(TimeoutError):  # cancelling the handshake drops the connection
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._socket.close()


class _DialledChannel(WebSocketChannel[In, Out]):
    def __init__(
        self, http: aiohttp.ClientSession, socket: aiohttp.ClientWebSocketResponse, incoming: Any
    ) -> None:
        super().__init__(socket, incoming)
        self._http = http

    async def splice(self, socket: web.WebSocketResponse) -> None:
        await splice(socket, self._socket)

    async def close(self) -> None:
        async with self._http:
            await super().close()


class WebSocketDialer:
    def __init__(self, transport: Transport | None = None, join_token: str = "") -> None:
        self._transport, self._join_token = transport or Transport(), join_token

    async def session(self, address: str) -> NodeSession:
        headers = {TOKEN_HEADER: self._join_token} if self._join_token else {}
        return await self._dial(address, SESSION_PATH, FromServer, headers)

    async def call(self, address: str, ticket: str) -> Answering:
        return await self._dial(address, CALL_PATH.format(ticket=ticket), FromCaller, {})

    async def relay(
        self, address: str, request: web.Request, headers: Mapping[str, str]
    ) -> web.WebSocketResponse:
        """Pass a node's session or call on to that server, unread, until either side ends it."""
        _check_version(request)
        marked = {**headers, RELAYED_HEADER: "true"}
        onward = await self._dial(address, request.rel_url.raw_path, Any, marked)
        try:
            socket = await _accept(request)
            await onward.splice(socket)
        finally:
            await onward.close()
        return socket

    async def _dial(
        self, address: str, path: str, incoming: Any, headers: Mapping[str, str]
    ) -> _DialledChannel[Any, Any]:
        http = self._transport.connect(address, {VERSION_HEADER: str(PROTOCOL_VERSION), **headers})
        async with contextlib.AsyncExitStack() as on_failure:
            await on_failure.enter_async_context(http)
            try:
                async with asyncio.timeout(_DIAL_SECONDS):
                    socket = await http.ws_connect(path, max_msg_size=_LARGEST_MESSAGE)
            except aiohttp.WSServerHandshakeError as error:
                if LOCKED_HEADER in (error.headers or ()):
                    self._transport.met_locked_server.set()
                raise ChannelClosed(_refusal(address, error.headers or {})) from error
            except (aiohttp.ClientError, OSError) as error:
                raise ChannelClosed(f"cannot reach {address}: {self._cause(error)}") from error
            on_failure.pop_all()
        return _DialledChannel(http, socket, incoming)

    def _cause(self, error: Exception) -> str:
        if isinstance(error, aiohttp.ClientSSLError):
            return f"TLS failed: {error.__cause__}"
        if self._transport.certificates.dialling and isinstance(error, ConnectionDropped):
            return "it hung up, as it does on a certificate that has expired or is of another CA"
        return str(error) or "no answer"


async def accept_session(request: web.Request) -> tuple[web.WebSocketResponse, ServerSession]:
    socket = await _accept(request)
    return socket, WebSocketChannel(socket, FromNode)


async def accept_call(request: web.Request) -> tuple[web.WebSocketResponse, Calling]:
    socket = await _accept(request)
    return socket, WebSocketChannel(socket, Answer)


def _frame(message: object) -> bytes:
    """Encode a message. A job or a list that goes to many nodes is encoded once."""
    if isinstance(message, Assignments):
        return _encode(replace(message, jobs=tuple(map(_encoded_job, message.jobs))))
    if not (isinstance(message, Found) and (message.instances or message.routes or message.policy)):
        return _encode(message)
    if (cached := _shared_frames.get(message.lookup)) and cached[0] is message:
        return cached[1]
    frame = _encode(message)
    _shared_frames.put(message.lookup, (message, frame), 2 * len(frame))
    return frame


def _encoded_job(job: Job) -> msgspec.Raw:
    if not (cached := _encoded_jobs.get(id(job))):  # the entry keeps the job, and so its ID
        data = _encode(job)
        cached = _encoded_jobs.put(id(job), (job, msgspec.Raw(data)), 3 * len(data))
    return cached[1]


def _check_version(request: web.Request) -> None:
    ours, theirs = str(PROTOCOL_VERSION), request.headers.get(VERSION_HEADER, "unknown")
    if theirs != ours:
        raise web.HTTPUpgradeRequired(headers={VERSION_HEADER: ours}, text=_mismatch(theirs, ours))


async def _accept(request: web.Request) -> web.WebSocketResponse:
    _check_version(request)
    socket = web.WebSocketResponse(max_msg_size=_LARGEST_MESSAGE, compress=False)
    if not request.transport or request.transport.is_closing():
        raise web.HTTPRequestTimeout  # the node gave up waiting: common under load, so not logged
    await socket.prepare(request)
    return socket


def _mismatch(node: str, server: str) -> str:
    return (
        f"the node speaks protocol version {node} and the server version {server}: "
        "upgrade Steppe on the older of the two"
    )


def _refusal(address: str, headers: Mapping[str, str]) -> str:
    if theirs := headers.get(VERSION_HEADER):
        return _mismatch(str(PROTOCOL_VERSION), theirs)
    return headers.get(REFUSAL_HEADER) or f"{address} is not the RPC port of a Steppe server"
