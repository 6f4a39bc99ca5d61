"""Running a task's script checks inside it."""

import asyncio
import contextlib
from typing import NoReturn

from steppe.client.context.commands import run_command
from steppe.client.context.hooks import Phase, TaskHook
from steppe.client.context.task import TaskContext
from steppe.client.integrations.services.results import CheckResults, ScriptResult
from steppe.client.policy.checks import Finding, is_script
from steppe.client.policy.environment import interpolate
from steppe.model.errors import Conflict, SteppeError
from steppe.model.service import ServiceCheck
from steppe.model.time import SECOND, format_duration

_FINDING_OF_EXIT: dict[int, Finding] = {0: "success", 1: "warning"}


class ScriptChecks(TaskHook):
    """Notes each result in `CheckResults`, where the service's catalog picks it up."""

    phase = Phase.SERVICES

    async def run(self, ctx: TaskContext) -> NoReturn:
        running: dict[str, asyncio.Task[NoReturn]] = {}
        async with asyncio.TaskGroup() as tasks:
            await ctx.alloc.until(lambda: ctx.alloc.resolved_services)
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
    clock, results = asyncio.get_running_loop().time, ctx.alloc.attachment(CheckResults).of_scripts
    try:
        while True:
            began = clock()
            with contextlib.suppress(Conflict):  # the task has just exited
                results[key] = ScriptResult(*await _run(ctx, check), ctx.alloc.now())
                ctx.alloc.notify()
            await asyncio.sleep(began + check.interval / SECOND - clock())
    finally:
        results.pop(key, None)


async def _run(ctx: TaskContext, check: ServiceCheck) -> tuple[Finding, str]:
    assert ctx.describe  # a hook's `run` is given it
    spec = ctx.describe(None)
    command = [interpolate(each, spec.env) for each in (check.command, *check.args)]
    try:
        async with asyncio.timeout(check.timeout / SECOND):
            code, output = await run_command(ctx, spec, command)
    except TimeoutError:
        return "failure", f"The script did not finish within {format_duration(check.timeout)}"
    except Conflict:
        raise
    except SteppeError as error:
        return "failure", str(error)
    text = output.decode(errors="replace") or f"Exit code {code}"
    return _FINDING_OF_EXIT.get(code, "failure"), text
