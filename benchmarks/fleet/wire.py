"""A node's end of a session, with as little WebSocket as will do.

A full client would cost as much as the server that it is there to measure.
"""

import asyncio
import struct

import msgspec

from steppe.model.history import Position
from steppe.model.record import Record
from steppe.protocol.lookups import Found
from steppe.protocol.session import Assignment, Heartbeat, HelloWanted, Peers, Rejected, Welcome
from steppe.protocol.websocket import PROTOCOL_VERSION, SESSION_PATH, VERSION_HEADER

_UPGRADE = (
    f"GET {SESSION_PATH} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
    "Connection: upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
    f"{VERSION_HEADER}: {PROTOCOL_VERSION}\r\n\r\n"
).encode()
_BINARY, _MASKED = 0x82, 0x80
_LENGTH_BYTES = {126: 2, 127: 8}


class Assignments(Record, frozen=True, kw_only=True, tag="Assignments"):
    """Without the jobs, which a simulated node has no use for."""

    complete: bool
    assigned: tuple[Assignment, ...]
    removed: tuple[str, ...] = ()
    position: Position | None = None
    resumes: bool = False


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(
    Assignments | Found | Heartbeat | HelloWanted | Peers | Rejected | Welcome
).decode


class Wire(asyncio.Protocol):
    def __init__(self, receive):
        loop = asyncio.get_running_loop()
        self.upgraded, self.closed = loop.create_future(), loop.create_future()
        self._receive, self._unread = receive, bytearray()

    def connection_made(self, transport):
        self.transport = transport
        transport.write(_UPGRADE)

    def connection_lost(self, _):
        if not self.upgraded.done():
            self.upgraded.set_result(False)
        if not self.closed.done():
            self.closed.set_result(None)

    def send(self, message):
        """Under a mask of zeros, which leaves the bytes as they are."""
        data = _encode(message)
        if len(data) < 126:
            head = struct.pack("!BB4x", _BINARY, _MASKED | len(data))
        elif len(data) < 1 << 16:
            head = struct.pack("!BBH4x", _BINARY, _MASKED | 126, len(data))
        else:
            head = struct.pack("!BBQ4x", _BINARY, _MASKED | 127, len(data))
        if not self.transport.is_closing():
            self.transport.write(head + data)

    def data_received(self, data):
        self._unread += data
        if self.upgraded.done():
            self._read_frames()
        elif self._unread.endswith(b"\r\n\r\n") or not b"HTTP/1.1 101".startswith(
            self._unread[:12]
        ):
            self.upgraded.set_result(self._unread.startswith(b"HTTP/1.1 101"))
            self._unread.clear()  # the node speaks first

    def _read_frames(self):
        unread = self._unread
        while len(unread) >= 2:
            start = 2 + _LENGTH_BYTES.get(unread[1], 0)
            end = start + (int.from_bytes(unread[2:start]) or unread[1])
            if len(unread) < end:
                return
            if unread[0] != _BINARY:
                self.transport.abort()
                return
            message = _decode(unread[start:end])
            del unread[:end]
            self._receive(message)
