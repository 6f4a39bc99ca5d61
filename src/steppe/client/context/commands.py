"""Running a command inside a task on the node's own behalf, as for a script check."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from steppe.client.context.task import TaskContext
from steppe.drivers.driver import LaunchSpec
from steppe.protocol.calls import Answer, Exec, Exited, FromCaller, Input, Output

_OUTPUT_BYTES = 4 << 10  # as much as Consul keeps of a check's


class CommandResult(NamedTuple):
    exit_code: int
    output: bytes  # the end of both streams


async def run_command(ctx: TaskContext, spec: LaunchSpec, command: Sequence[str]) -> CommandResult:
    """The command gets no input. Raises Conflict if the task is not running."""
    caller = _SilentCaller()
    call = Exec(alloc_id=ctx.alloc.id, task=ctx.name, command=tuple(command))
    await ctx.driver.exec(spec, call, caller)
    return CommandResult(caller.exit_code, caller.output)


class _SilentCaller:
    """Stands in for the channel to a user's `alloc exec`."""

    def __init__(self) -> None:
        self.exit_code, self.output = -1, b""
        self._unsent: asyncio.Queue[FromCaller] = asyncio.Queue()
        self._unsent.put_nowait(Input(data=b""))

    async def receive(self) -> FromCaller:
        return await self._unsent.get()

    async def send(self, message: Answer) -> None:
        if isinstance(message, Output):
            self.output = (self.output + message.data)[-_OUTPUT_BYTES:]
        elif isinstance(message, Exited):
            self.exit_code = message.exit_code
        await asyncio.sleep(0)  # a command that never stops printing must not block the event loop

    async def close(self) -> None:
        pass
