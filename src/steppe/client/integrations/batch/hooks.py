"""The hooks that pass results between steps, measure a task's memory and keep its logs."""

import asyncio
import contextlib

from msgspec.structs import replace

from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import GroupHook, Phase, Scope, TaskHook
from steppe.client.context.outputs import path_of
from steppe.client.context.task import TaskContext
from steppe.client.policy import outputs
from steppe.drivers.driver import LaunchSpec
from steppe.model.errors import NotFound, SteppeError
from steppe.model.features import RUNS

_FIRST_SAMPLE_SECONDS, _SAMPLE_SECONDS = 0.25, 10
_NOTABLE_GROWTH = 1.02  # each new peak is a write to the node's store


class InputsAndOutputs(TaskHook):
    """It comes early, so that every other variable overrides an input."""

    phase = Phase.DIRECTORY

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        """An earlier launch, or a disk that was handed on, may have left outputs."""
        if ctx.alloc.desired.job.is_batch:
            directories, path = ctx.alloc.node.host.directories, path_of(ctx.name)
            with contextlib.suppress(NotFound):
                directories.modified_at(spec.alloc_id, path, task=ctx.name)
                directories.write(spec.alloc_id, path, b"", 0o666, task=ctx.name)

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        desired = ctx.alloc.desired
        env = dict(desired.allocation.inputs or {})
        if desired.job.is_batch:
            local = ctx.driver.seen_by_task(spec.directories).local
            env["STEPPE_OUTPUTS"] = f"{local}/{outputs.FILE}"
        return replace(spec, env=env | spec.env) if env else spec


class PeakMemory(TaskHook):
    async def run(self, ctx: TaskContext) -> None:
        if RUNS in ctx.alloc.node.missing_on_servers:
            return
        pause = _FIRST_SAMPLE_SECONDS
        while True:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _SAMPLE_SECONDS)
            with contextlib.suppress(SteppeError):
                memory = (await ctx.driver.measure(ctx.running_launch)).memory_stats
                if (
                    used := memory.rss or memory.usage
                ) > ctx.record.peak_memory_bytes * _NOTABLE_GROWTH:
                    ctx.alloc.record_task(ctx.name, replace(ctx.record, peak_memory_bytes=used))


class KeepLogs(GroupHook):
    """Its teardown comes before that of the allocation's directory."""

    scope = Scope.ALLOCATION

    async def teardown(self, alloc: AllocContext) -> None:
        host, state = alloc.node.host, alloc.state
        if not host.log_archive or state.logs_purged:
            return
        has_failed = state.timed_out or any(each.state.failed for each in state.tasks.values())
        ended = state.ending.since if state.ending else alloc.now()
        tree = host.directories.tree(alloc.id)
        await host.log_archive.add(alloc.id, tree, list(state.tasks), ended, has_failed=has_failed)
