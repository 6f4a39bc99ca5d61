"""Runs an `alloc exec` command for a supervised task, with pipes or a terminal."""

import asyncio
import contextlib
import errno
import os
import termios
from typing import Literal, NoReturn

from steppe.base.concurrency import first, together
from steppe.drivers import descriptors
from steppe.drivers.launcher import ShimAnswer
from steppe.drivers.supervision import Supervisor, exit_of
from steppe.model.errors import Unavailable, os_errors
from steppe.protocol.calls import Answering, Exited, Output, Resize, Started
from steppe.supervisor.requests import Program

_END_OF_INPUT = b"\x04"
_DEFAULT_SIZE = (24, 80)
_PROBE_SECONDS = 1
_KILLED = 137


async def run_command(
    supervisor: Supervisor, launch_id: str, program: Program, tty: bool, channel: Answering
) -> None:
    """The command and all that it starts end with the task, or when the caller hangs up."""
    async with contextlib.AsyncExitStack() as stack:
        with os_errors("run the command"), contextlib.ExitStack() as theirs:
            streams = _Streams(stack, theirs, tty)
            shim = await stack.enter_async_context(
                supervisor.launcher.run_command(program, streams.stdio)
            )
        await channel.send(Started())
        code = await first(
            _until_exit(shim, streams, channel),
            _until_task_ends(supervisor, launch_id),
            streams.pass_input(channel),
        )
    await channel.send(Exited(exit_code=code))


class _Streams:
    """The command's standard streams. `stdio` are its ends, and the agent keeps the others."""

    def __init__(self, ours: contextlib.AsyncExitStack, theirs: contextlib.ExitStack, tty: bool):
        self._tty = tty
        self.outputs: dict[Literal["stdout", "stderr"], int]
        if tty:
            near, far = os.openpty()
            termios.tcsetwinsize(far, _DEFAULT_SIZE)
            stdin, self.outputs, self.stdio = os.dup(near), {"stdout": near}, [far] * 3
        else:
            (far_in, stdin), (out, far_out), (err, far_err) = os.pipe(), os.pipe(), os.pipe()
            self.outputs, self.stdio = {"stdout": out, "stderr": err}, [far_in, far_out, far_err]
        for descriptor in set(self.stdio):
            theirs.callback(os.close, descriptor)
        for descriptor in self.outputs.values():
            os.set_blocking(descriptor, False)
            ours.callback(os.close, descriptor)
        os.set_blocking(stdin, False)
        self._stdin = ours.enter_context(os.fdopen(stdin, "wb", buffering=0))

    async def pass_input(self, channel: Answering) -> NoReturn:
        """Forwards the caller's input and resizes. Ends only by raising ChannelClosed."""
        while True:
            message = await channel.receive()
            if isinstance(message, Resize):
                if self._tty:
                    termios.tcsetwinsize(self._stdin, (message.height, message.width))
            elif message.data or self._tty:
                await self._write(message.data or _END_OF_INPUT, channel)
            else:
                self._stdin.close()

    async def _write(self, data: bytes, channel: Answering) -> None:
        while data and not self._stdin.closed:
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    data = await descriptors.write_some(self._stdin.fileno(), data)
            # A hang-up is queued behind this input, so only sending can detect it.
            except TimeoutError:
                await channel.send(Output(stream="stdout", data=b""))
            except OSError:  # the command has closed its input
                return


async def _until_exit(shim: ShimAnswer, streams: _Streams, channel: Answering) -> int:
    await together(*(_pass_output(*output, channel) for output in streams.outputs.items()))
    if not (status := await shim.readline()):
        raise Unavailable("the command's keeper was killed")
    return exit_of(int(status))[0]


async def _until_task_ends(supervisor: Supervisor, launch_id: str) -> int:
    await supervisor.wait(launch_id)
    return _KILLED


async def _pass_output(name: Literal["stdout", "stderr"], source: int, channel: Answering) -> None:
    try:
        while data := await descriptors.read(source):
            await channel.send(Output(stream=name, data=data))
    except OSError as error:
        if error.errno != errno.EIO:  # a closed terminal gives EIO in place of end of file
            raise
