"""One allocation, from its arrival or restoration until nothing of it is left."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from steppe.base.concurrency import first
from steppe.base.loops import retry_forever
from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import Scope
from steppe.client.context.task import TaskContext
from steppe.client.policy import health, launches, services, time_limit
from steppe.client.runner.hook_runner import HookRunner
from steppe.client.runner.hooks import start_over_if_emptied
from steppe.client.runner.task_runner import TaskRunner
from steppe.drivers.driver import Ended, Running
from steppe.model.errors import Unavailable
from steppe.model.time import Instant

log = logging.getLogger(__name__)


class AllocRunner:
    """Runs one allocation: a `TaskRunner` for each task, the group's hooks, and its clean-up."""

    def __init__(self, alloc: AllocContext) -> None:
        self.alloc = alloc
        self.task_contexts = {name: TaskContext(alloc, name) for name in alloc.state.tasks}
        self.hook_runner = HookRunner(alloc)
        self.files_removed = asyncio.Event()

    async def check(self) -> None:
        """Ask the drivers what became of the tasks while no agent ran, and record it at once."""
        alloc, rng = self.alloc, self.alloc.node.host.rng
        found: dict[str, Running | Ended | None] = {}
        for name, ctx in self.task_contexts.items():
            if ctx.record.is_active:
                try:
                    found[name] = await ctx.driver.look_up(ctx.record.launch_id)
                except Unavailable as error:  # unknown is not gone: its runner will ask again
                    log.warning(
                        'cannot check task "%s" of allocation %s: %s', name, alloc.id, error
                    )
        state = alloc.state
        for name, seen in found.items():
            state = launches.observe(alloc.desired, state, name, seen, alloc.now(), rng)
        alloc.record(state)
        start_over_if_emptied(alloc)

    async def run(self, start_gate: Callable[[], Awaitable[None]]) -> None:
        """Run until the allocation can be forgotten. No task starts before `start_gate` returns."""
        title = f"allocation {self.alloc.id}"
        async with asyncio.TaskGroup() as tasks:
            for name, ctx in self.task_contexts.items():
                runner = TaskRunner(ctx, self.hook_runner)
                tasks.create_task(retry_forever("task runner", runner.run, f'"{name}" of {title}'))
            if not self.alloc.state.has_ended:
                await first(
                    self.alloc.until_ended(),
                    retry_forever("group hooks", partial(self._start_group, start_gate), title),
                    retry_forever("allocation health", self._keep_judging, title),
                )
            await retry_forever("allocation clean-up", self._clean_up, title)

    async def _start_group(self, start_gate: Callable[[], Awaitable[None]]) -> NoReturn:
        await start_gate()
        self.alloc.allow_start()
        await self.hook_runner.run_group_hooks()

    async def _keep_judging(self) -> NoReturn:
        alloc = self.alloc

        def due() -> Instant | None:
            judgement = health.next_judgement(alloc.desired, alloc.state)
            of_health = judgement or health.next_assessment(alloc.desired, alloc.state)
            limit = time_limit.deadline(alloc.desired, alloc.state)
            moments = of_health, services.next_expiry(alloc.state), limit
            return min(filter(None, moments), default=None)

        while True:
            await alloc.until_due(due)
            alloc.record(time_limit.enforce(alloc.desired, alloc.state, alloc.now()))

    async def _clean_up(self) -> None:
        alloc = self.alloc
        await self.hook_runner.tear_down(Scope.BOOT)
        await alloc.until(lambda: alloc.state.collected or alloc.desired.removed)
        await self.hook_runner.tear_down(Scope.ALLOCATION)
        self.files_removed.set()
        # Until the servers know that it has ended, only its record keeps it from running again.
        await alloc.until(lambda: alloc.desired.removed or alloc.desired.allocation.has_ended)
