"""What an allocation with services in Consul does itself: it runs scripts, and tells of trouble."""

import asyncio
import contextlib
from typing import NoReturn

from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import GroupHook, Scope, TaskHook
from steppe.client.context.task import TaskContext
from steppe.client.integrations.consul.connection import ConsulConnection
from steppe.client.integrations.consul.registrations import is_script
from steppe.client.policy import checks, events
from steppe.client.policy.environment import interpolate
from steppe.consul.entries import Report, Status
from steppe.model.errors import Conflict, SteppeError
from steppe.model.service import ServiceCheck
from steppe.model.time import SECOND, format_duration
from steppe.protocol.calls import Answer, Exec, Exited, FromCaller, Input, Output

_OUTPUT_BYTES = 4 << 10  # as much as Consul keeps
_STATUS_OF_EXIT: dict[int, Status] = {0: "passing", 1: "warning"}


class ConsulEvents(GroupHook):
    """Each problem is told once, and so is its end."""

    scope = Scope.BOOT

    async def run(self, alloc: AllocContext) -> None:
        if not (consul := alloc.node.consul):
            return
        await alloc.until(lambda: alloc.entries)
        told: dict[str, str] = {}
        while True:
            await consul.changes.until(lambda: _troubles(alloc, consul) != told)  # noqa: B023
            troubles = _troubles(alloc, consul)
            for name in troubles | told:
                if troubles.get(name) != told.get(name) and not alloc.state.ending:
                    message = troubles.get(name, "Consul has the task's services again")
                    alloc.note(name, events.told("Consul", message, alloc.now()))
            told = troubles


def _troubles(alloc: AllocContext, consul: ConsulConnection) -> dict[str, str]:
    """By the task that is to hear of it."""
    found: dict[str, dict[str, None]] = {}
    for resolved in alloc.resolved_services:
        if resolved.id in alloc.entries and (cause := consul.trouble(resolved.id)):
            message = consul.outage or f'Cannot register service "{resolved.service.name}": {cause}'
            for name in checks.servers(alloc.desired, resolved) or alloc.state.tasks:
                found.setdefault(name, {})[message] = None
    return {name: "; ".join(messages) for name, messages in found.items()}


class ScriptChecks(TaskHook):
    """Their results reach Consul through the sync, and come back like those of any check."""

    async def run(self, ctx: TaskContext) -> NoReturn:
        running: dict[str, asyncio.Task[NoReturn]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await ctx.alloc.until(lambda: _scripts(ctx).keys() != running.keys())
                due = _scripts(ctx)
                for key in running.keys() - due.keys():
                    running.pop(key).cancel()
                for key in due.keys() - running.keys():
                    running[key] = tasks.create_task(_keep_running(ctx, key, due[key]))


def _scripts(ctx: TaskContext) -> dict[str, ServiceCheck]:
    return {
        key: check
        for resolved in ctx.alloc.resolved_services
        for key, check in resolved.checks.items()
        if is_script(check) and check.task_name == ctx.name
    }


async def _keep_running(ctx: TaskContext, key: str, check: ServiceCheck) -> NoReturn:
    clock = asyncio.get_running_loop().time
    try:
        while True:
            began = clock()
            with contextlib.suppress(Conflict):  # the task has just exited
                status, output = await _run(ctx, check)
                ctx.alloc.report(key, Report(status, output, ctx.alloc.now()))
            await asyncio.sleep(began + check.interval / SECOND - clock())
    finally:
        ctx.alloc.reports.pop(key, None)


async def _run(ctx: TaskContext, check: ServiceCheck) -> tuple[Status, str]:
    assert ctx.describe  # `run` is given it
    spec, listener = ctx.describe(None), _Listener()
    command = tuple(interpolate(each, spec.env) for each in (check.command, *check.args))
    call = Exec(alloc_id=ctx.alloc.id, task=ctx.name, command=command)
    try:
        async with asyncio.timeout(check.timeout / SECOND):
            await ctx.driver.exec(spec, call, listener)
    except TimeoutError:
        return "critical", f"The script did not finish within {format_duration(check.timeout)}"
    except Conflict:
        raise
    except SteppeError as refusal:
        return "critical", str(refusal)
    output = listener.output.decode(errors="replace") or f"Exit code {listener.exit_code}"
    return _STATUS_OF_EXIT.get(listener.exit_code, "critical"), output


class _Listener:
    """A command's caller that gives it no input, and keeps the end of its output."""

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
        await asyncio.sleep(0)  # a command that never stops printing must not hold the loop

    async def close(self) -> None:
        pass
