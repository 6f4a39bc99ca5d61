"""Runs an `alloc exec` command in a container, with pipes or a terminal."""

import asyncio
import contextlib
import os
import signal
import socket
from pathlib import Path
from typing import NoReturn

from steppe.base.concurrency import first
from steppe.drivers.docker.engine import EngineClient
from steppe.drivers.docker.frames import STDOUT, Frames
from steppe.model.errors import Conflict, NotFound, SteppeError
from steppe.protocol.calls import Answering, Exec, Exited, Output, Resize, Started

_END_OF_INPUT = b"\x04"
_DEFAULT_SIZE = Resize(height=24, width=80)
_READ_BYTES = 32 * 1024
_PROBE_SECONDS = 1
_INSPECT_SECONDS = 10
_POLL_SECONDS = 0.05
_KILLED = 137


async def run_command(engine: EngineClient, container: str, call: Exec, channel: Answering) -> None:
    streams = {"AttachStdin": True, "AttachStdout": True, "AttachStderr": True, "Tty": call.tty}
    try:
        made = await engine.post(f"/containers/{container}/exec", streams | {"Cmd": call.command})
    except (NotFound, Conflict):
        raise Conflict("the task is not running") from None
    command = _Command(engine, f"/exec/{made['Id']}", call.tty, channel)
    try:
        code = await command.run()
    except BaseException:
        await command.kill(container)
        raise
    await channel.send(Exited(exit_code=code))


class _Command:
    def __init__(self, engine: EngineClient, path: str, tty: bool, channel: Answering) -> None:
        self._engine, self._path, self._tty, self._channel = engine, path, tty, channel

    async def run(self) -> int:
        start = {"Detach": False, "Tty": self._tty}
        async with self._engine.hijack(f"{self._path}/start", start) as (reader, writer):
            await self._channel.send(Started())
            await first(self._pass_output(reader), self._pass_input(writer))
        with contextlib.suppress(NotFound):  # it has gone with its container
            while (state := await self._engine.get(f"{self._path}/json"))["Running"]:
                await asyncio.sleep(_POLL_SECONDS)
            return _KILLED if state["ExitCode"] is None else int(state["ExitCode"])
        return _KILLED

    async def kill(self, container: str) -> None:
        """Kills the command directly, if the agent may signal it: Docker has no call for that."""
        with contextlib.suppress(SteppeError, OSError):
            async with asyncio.timeout(_INSPECT_SECONDS):
                state = await self._engine.get(f"{self._path}/json")
            if state["Running"] and container in Path(f"/proc/{state['Pid']}/cgroup").read_text():
                os.killpg(state["Pid"], signal.SIGKILL)

    async def _pass_output(self, reader: asyncio.StreamReader) -> None:
        frames = Frames()
        with contextlib.suppress(ConnectionError):  # Docker resets it if some input was never read
            while data := await reader.read(_READ_BYTES):
                for source, part in [(STDOUT, data)] if self._tty else frames.feed(data):
                    output = Output(stream="stdout" if source == STDOUT else "stderr", data=part)
                    await self._channel.send(output)

    async def _pass_input(self, writer: asyncio.StreamWriter) -> NoReturn:
        """Forwards the caller's input and resizes. Ends only by raising ChannelClosed."""
        is_open = True
        await self._resize(_DEFAULT_SIZE)
        while True:
            message = await self._channel.receive()
            if isinstance(message, Resize):
                await self._resize(message)
            elif not is_open or writer.is_closing():
                continue
            elif message.data or self._tty:
                writer.write(message.data or _END_OF_INPUT)
                await self._drain(writer)
            else:
                is_open = False
                await self._end_input(writer)

    async def _resize(self, size: Resize) -> None:
        if self._tty:
            with contextlib.suppress(SteppeError):  # the command has ended
                await self._engine.post(
                    f"{self._path}/resize", h=str(size.height), w=str(size.width)
                )

    async def _drain(self, writer: asyncio.StreamWriter) -> None:
        while True:
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    await writer.drain()
                    return
            # A hang-up is queued behind this input, so only sending can detect it.
            except TimeoutError:
                await self._channel.send(Output(stream="stdout", data=b""))
            except OSError:  # the command has closed its input
                return

    async def _end_input(self, writer: asyncio.StreamWriter) -> None:
        """Half-closes the raw socket, since asyncio cannot half-close a TLS connection."""
        writer.transport.set_write_buffer_limits(0)
        await self._drain(writer)
        with contextlib.suppress(OSError):
            if connection := writer.get_extra_info("socket"):
                with socket.socket(fileno=os.dup(connection.fileno())) as same:
                    same.shutdown(socket.SHUT_WR)
