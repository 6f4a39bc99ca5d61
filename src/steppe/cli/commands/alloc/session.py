"""The client side of `alloc exec`: relays this process's standard streams over a WebSocket."""

import asyncio
import base64
import concurrent.futures
import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from typing import NoReturn

import aiohttp
from yarl import URL

from steppe.cli.commands.alloc import terminal
from steppe.cli.http.client import AgentUnreachable, ApiClient, Document
from steppe.cli.show.output import echo_err, write_bytes
from steppe.model.errors import SteppeError

_HEARTBEAT_SECONDS = 10
_QUEUED_MESSAGES = 16


def run_session(
    client: ApiClient,
    path: str,
    query: Mapping[str, object],
    *,
    stdin: bool,
    tty: bool,
    escape: bytes | None,
) -> int:
    """Run the remote command, and return its exit code."""
    keys: Iterator[bytes] = terminal.read_input() if stdin else iter(())
    keys = terminal.unescaped(keys, escape) if escape else keys
    query = {**query, "tty": tty}
    try:
        return asyncio.run(_connect(client, client.target(path, query), keys, tty))
    except terminal.DisconnectRequested:
        echo_err("\nConnection closed")
        return 0
    except aiohttp.WSServerHandshakeError as error:
        client.get(path, **query)  # raises with the agent's reason, which aiohttp drops
        raise SteppeError(f"the agent did not start the command (HTTP {error.status})") from None
    except aiohttp.ClientError as error:
        raise AgentUnreachable(f"lost the agent at {client.address}: {error}") from None


async def _connect(client: ApiClient, target: str, keys: Iterator[bytes], tty: bool) -> int:
    url = URL(f"{client.url.scheme}://{client.url.netloc}{target}", encoded=True)
    connector = aiohttp.UnixConnector(client.socket_path) if client.socket_path else None
    async with (
        aiohttp.ClientSession(connector=connector) as http,
        http.ws_connect(
            url,
            headers=client.headers,
            proxy=client.proxy(),
            ssl=client.tls.ssl_context() if url.scheme == "https" else True,
            server_hostname=client.tls.tls_server_name if url.scheme == "https" else None,
        ) as socket,
    ):
        with terminal.raw_mode() if tty else contextlib.nullcontext():
            return await _ExecSession(socket).run(keys, tty)


class _ExecSession:
    """Relays input, output and the terminal's size until the remote command ends."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[Document | terminal.DisconnectRequested] = asyncio.Queue(
            _QUEUED_MESSAGES
        )
        self._resized = asyncio.Event()

    async def run(self, keys: Iterator[bytes], tty: bool) -> int:
        parts = [self._receive(), self._send(), self._await_signal()]
        if tty:
            self._outbox.put_nowait(_size())  # before any key, so that the first program sees it
            parts.append(self._follow_size())
        # A thread, because standard input may be a file, which an event loop cannot wait on.
        threading.Thread(target=self._read, args=(keys,), daemon=True).start()
        tasks = [asyncio.create_task(part) for part in parts]
        try:
            return await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _receive(self) -> int:
        while (frame := await self._socket.receive()).type is aiohttp.WSMsgType.TEXT:
            message = frame.json()
            for stream in ("stdout", "stderr"):
                if data := (message.get(stream) or {}).get("data"):
                    write_bytes(base64.b64decode(data), error=stream == "stderr")
            if message.get("exited"):
                return int((message.get("result") or {}).get("exit_code", 0))
        reason = frame.extra if frame.type is aiohttp.WSMsgType.CLOSE else None
        raise SteppeError(reason or "the connection was closed before the command had ended")

    async def _send(self) -> NoReturn:
        while True:
            try:
                async with asyncio.timeout(_HEARTBEAT_SECONDS):
                    message = await self._outbox.get()
            except TimeoutError:
                message = {}
            if isinstance(message, terminal.DisconnectRequested):
                raise message
            with contextlib.suppress(ConnectionError):  # `_receive` still reads the last output
                await self._socket.send_json(message)

    async def _follow_size(self) -> NoReturn:
        self._loop.add_signal_handler(signal.SIGWINCH, self._resized.set)
        while True:
            await self._resized.wait()
            self._resized.clear()
            await self._outbox.put(_size())

    async def _await_signal(self) -> int:
        """End the session cleanly on SIGTERM or SIGHUP, so that the terminal's mode is restored."""
        received: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGHUP):
            self._loop.add_signal_handler(number, received.put_nowait, number)
        return 128 + await received.get()

    def _read(self, keys: Iterator[bytes]) -> None:
        def post(message: Document | terminal.DisconnectRequested) -> None:
            asyncio.run_coroutine_threadsafe(self._outbox.put(message), self._loop).result()

        with contextlib.suppress(RuntimeError, concurrent.futures.CancelledError):  # session over
            try:
                for data in keys:
                    post({"stdin": {"data": base64.b64encode(data).decode()}})
                post({"stdin": {"close": True}})
            except terminal.DisconnectRequested as request:
                post(request)


def _size() -> Document:
    size = os.get_terminal_size(terminal.STDIN)
    return {"tty_size": {"height": size.lines, "width": size.columns}}
