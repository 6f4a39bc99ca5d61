"""Accepting connections on a port, each with the TLS settings that are current when it arrives."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from aiohttp import web

from steppe.agent.addresses import HostPort
from steppe.model.errors import Unavailable
from steppe.protocol.websocket import LOCKED_HEADER, REFUSAL_HEADER

log = logging.getLogger(__name__)

_SILENCE_SECONDS = 10
_BACKLOG = 1024  # in a longer queue, nodes would time out before they were accepted
# For each iteration of the event loop: more would stall other work, and fewer would starve a burst.
_ACCEPTS_PER_TURN = 4
# A burst is accepted no faster than it can be served, or all its requests might come in one turn.
_BURST_PAUSE_SECONDS = 0.002
_TLS_HANDSHAKE = b"\x16"  # the first byte of a ClientHello
_USE_TLS = "this port speaks TLS: use https://, or set tls.rpc on the node"
_LOCKED = 'this cluster is locked, and speaks TLS: "steppe cluster env" says how to reach it'


class TlsPolicy(NamedTuple):
    """A port's TLS context, if it has one, and whether it also accepts plaintext."""

    tls: ssl.SSLContext | None
    allows_plaintext: bool
    is_locked: bool = False


def bind(address: HostPort, name: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]  # the rest repeats the address
        raise Unavailable(f"cannot listen for {name} on {address}: {cause}") from None


class PortListener:
    """Accepts a port's connections, and hands each to an aiohttp server with or without TLS."""

    def __init__(
        self,
        runner: contextlib.AbstractAsyncContextManager[web.BaseRunner],
        port: socket.socket,
        tls_policy: Callable[[], TlsPolicy],
    ) -> None:
        self._runner, self._port, self._tls_policy = runner, port, tls_policy
        self._server: web.Server | None = None
        self._tls_required = web.Server(self._demand_tls, access_log=None)
        self._last_warning = ""

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        async with self._runner as runner:
            self._server = runner.server
            with self._port:
                async with asyncio.TaskGroup() as tasks:
                    accepting = tasks.create_task(self._accept())
                    yield
                    accepting.cancel()

    def drop_connections(self) -> None:
        """Drop every connection, so that callers reconnect under the current TLS settings."""
        for connection in self._server.connections if self._server else ():
            if connection.transport:
                connection.transport.abort()

    async def _accept(self) -> None:
        self._port.setblocking(False)
        async with asyncio.TaskGroup() as handshakes:
            while True:
                try:
                    for _ in range(_ACCEPTS_PER_TURN):
                        connection, (host, *_) = self._port.accept()
                        handshakes.create_task(self._hand_over(connection, host))
                except BlockingIOError:
                    await _readable(self._port)
                except OSError as error:  # such as too many open files
                    self._warn_once(f"cannot accept a connection: {error}")
                    await asyncio.sleep(0.1)
                else:
                    await asyncio.sleep(_BURST_PAUSE_SECONDS)

    async def _hand_over(self, connection: socket.socket, host: str) -> None:
        server, (tls, allows_plaintext, _) = self._server, self._tls_policy()
        assert server
        connection.setblocking(False)
        if tls and (first := await _first_byte(connection)) != _TLS_HANDSHAKE:
            if not first:
                connection.close()
                return
            tls, server = None, server if allows_plaintext else self._tls_required
        try:
            await asyncio.get_running_loop().connect_accepted_socket(server, connection, ssl=tls)
        except ssl.SSLError as error:
            self._warn_once(f"TLS with {host} failed: {error}")
        except OSError as error:
            log.debug("%s left as it came: %r", host, error)

    def _warn_once(self, message: str) -> None:
        """Log the message unless it repeats the last. A rejected node retries every few seconds."""
        if message != self._last_warning:
            log.warning("%s", message)
        self._last_warning = message

    async def _demand_tls(self, _: web.BaseRequest) -> web.Response:
        headers = {REFUSAL_HEADER: _USE_TLS}
        if self._tls_policy().is_locked:
            headers = {REFUSAL_HEADER: _LOCKED, LOCKED_HEADER: "true"}
        response = web.Response(status=400, text=headers[REFUSAL_HEADER], headers=headers)
        response.force_close()
        return response


async def _first_byte(connection: socket.socket) -> bytes:
    """Peek at the first byte. Empty if the caller has gone, or sends nothing in time."""
    try:
        async with asyncio.timeout(_SILENCE_SECONDS):
            await _readable(connection)
        return connection.recv(1, socket.MSG_PEEK)
    except OSError:
        return b""


async def _readable(watched: socket.socket) -> None:
    loop, ready, descriptor = asyncio.get_running_loop(), asyncio.Event(), watched.fileno()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
