"""Calling the hooks of one allocation."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import takewhile
from typing import NoReturn, TypeAlias

from steppe.base.loops import retry_forever
from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import GroupHook, Hooks, Scope, TaskHook
from steppe.client.context.task import TaskContext
from steppe.client.runner.hooks import hooks_of
from steppe.drivers.driver import LaunchSpec
from steppe.model.job import TaskGroup

_Work: TypeAlias = dict[object, Callable[[], Awaitable[None]]]  # each hook's `run`


class HookRunner:
    """Calls every hook in order for one allocation, and builds its tasks' launch specs."""

    def __init__(self, alloc: AllocContext) -> None:
        self._alloc = alloc
        self._group_lock = asyncio.Lock()
        self._chosen: tuple[TaskGroup, Hooks] | None = None

    @property
    def _hooks(self) -> Hooks:
        group = self._alloc.desired.group
        if not (self._chosen and self._chosen[0] is group):
            self._chosen = group, hooks_of(self._alloc)
        return self._chosen[1]

    async def prepare(self, ctx: TaskContext) -> LaunchSpec:
        await self._alloc.node.start_throttle.wait(self._alloc.job_family)
        async with self._group_lock:
            for shared in self._hooks.group:
                await shared.prepare(self._alloc)
        spec = self._base_spec(ctx)
        for hook in self._hooks.task:
            await hook.prepare(ctx, spec)
            spec = hook.amend_spec(ctx, spec)
        return spec

    def describe(self, ctx: TaskContext, before: object = None) -> LaunchSpec:
        """The spec of a task that has been prepared already, or as one hook was given it."""
        spec = self._base_spec(ctx)
        for hook in takewhile(lambda hook: hook is not before, self._hooks.task):
            spec = hook.amend_spec(ctx, spec)
        return spec

    async def run_group_hooks(self) -> NoReturn:
        def work() -> _Work:
            own = (each for each in self._hooks.group if type(each).run is not GroupHook.run)
            return {each: partial(each.run, self._alloc) for each in own}

        await self._run_chosen(work)

    async def run_task_hooks(self, ctx: TaskContext) -> NoReturn:
        ctx = TaskContext(ctx.alloc, ctx.name, partial(self.describe, ctx))

        def work() -> _Work:
            own = (each for each in self._hooks.task if type(each).run is not TaskHook.run)
            return {each: partial(each.run, ctx) for each in own}

        await self._run_chosen(work)

    async def tear_down_task(self, ctx: TaskContext, scope: Scope) -> None:
        for hook in reversed(self._hooks.task):
            if hook.scope is scope:
                await hook.teardown(ctx)

    async def tear_down(self, scope: Scope) -> None:
        await self._alloc.node.start_throttle.wait(self._alloc.job_family)
        for name in self._alloc.state.tasks:
            await self.tear_down_task(TaskContext(self._alloc, name), scope)
        for hook in reversed(self._hooks.group):
            if hook.scope is scope:
                await hook.teardown(self._alloc)

    def _base_spec(self, ctx: TaskContext) -> LaunchSpec:
        alloc, task = self._alloc, ctx.task
        resources = alloc.desired.allocation.allocated_resources
        return LaunchSpec(
            launch_id=ctx.record.launch_id,
            alloc_id=alloc.id,
            task=task.name,
            config=task.config,
            env={},
            host_env=alloc.node.host_env(task),
            node=alloc.node.variables(),
            user=task.user,
            refreshes_image=bool(alloc.desired.job.redeploy_time)
            and not ctx.record.state.started_at,
            directories=alloc.node.host.directories.of_task(alloc.id, task.name),
            resources=resources.tasks[task.name],
            ports=tuple(port for port in resources.shared.ports if port.task in ("", task.name)),
            logs=task.log_config,
        )

    async def _run_chosen(self, work: Callable[[], _Work]) -> NoReturn:
        """Run each hook once. An update in place may add some, as for a group's first service."""
        alloc, started = self._alloc, set[object]()
        async with asyncio.TaskGroup() as tasks:
            while True:
                group = alloc.desired.group
                for hook, run in work().items():
                    if hook not in started:
                        started.add(hook)
                        name = f"hook {type(hook).__name__}"
                        tasks.create_task(retry_forever(name, run, f"allocation {alloc.id}"))
                await alloc.until(lambda: alloc.desired.group is not group)  # noqa: B023
