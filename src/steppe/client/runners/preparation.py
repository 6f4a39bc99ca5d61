"""Takes one allocation through its steps."""

import asyncio
from functools import partial
from itertools import takewhile
from typing import NoReturn

from steppe.client.runners.ledger import Ledger
from steppe.client.steps.site import Site
from steppe.client.steps.step import GroupStep, Scope, Steps, TaskStep
from steppe.client.waiting import persevere
from steppe.drivers.driver import LaunchSpec


class Preparation:
    def __init__(self, ledger: Ledger, steps: Steps) -> None:
        self._ledger, self._steps = ledger, steps
        self._group_turn = asyncio.Lock()

    async def prepare(self, site: Site) -> LaunchSpec:
        await self._ledger.node.crowd.pass_through()
        async with self._group_turn:
            for shared in self._steps.group:
                await shared.prepare(self._ledger)
        spec = self._draft(site)
        for step in self._steps.task:
            await step.prepare(site, spec)
            spec = step.contribute(site, spec)
        return spec

    def describe(self, site: Site, before: object = None) -> LaunchSpec:
        """The spec of a task that has been prepared already, or as one step was given it."""
        spec = self._draft(site)
        for step in takewhile(lambda step: step is not before, self._steps.task):
            spec = step.contribute(site, spec)
        return spec

    async def attend_group(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            for step in (s for s in self._steps.group if type(s).attend is not GroupStep.attend):
                tasks.create_task(persevere(self._title(step), partial(step.attend, self._ledger)))
            await _cancellation()

    async def attend_task(self, site: Site) -> NoReturn:
        site = Site(site.ledger, site.name, partial(self.describe, site))
        async with asyncio.TaskGroup() as tasks:
            for step in (s for s in self._steps.task if type(s).attend is not TaskStep.attend):
                tasks.create_task(persevere(self._title(step), partial(step.attend, site)))
            await _cancellation()

    async def tear_down_task(self, site: Site, scope: Scope) -> None:
        for step in reversed(self._steps.task):
            if step.scope is scope:
                await step.teardown(site)

    async def tear_down(self, scope: Scope) -> None:
        await self._ledger.node.crowd.pass_through()
        for name in self._ledger.progress.tasks:
            await self.tear_down_task(Site(self._ledger, name), scope)
        for step in reversed(self._steps.group):
            if step.scope is scope:
                await step.teardown(self._ledger)

    def _draft(self, site: Site) -> LaunchSpec:
        ledger, task = self._ledger, site.task
        resources = ledger.orders.allocation.allocated_resources
        return LaunchSpec(
            launch_id=site.record.launch_id,
            alloc_id=ledger.id,
            task=task.name,
            config=task.config,
            env={},
            host_env=ledger.node.host_env,
            node=ledger.node.variables(),
            user=task.user,
            directories=ledger.node.machine.directories.of_task(ledger.id, task.name),
            resources=resources.tasks[task.name],
            ports=tuple(port for port in resources.shared.ports if port.task in ("", task.name)),
            logs=task.log_config,
        )

    def _title(self, step: object) -> str:
        return f"step {type(step).__name__} of allocation {self._ledger.id}"


async def _cancellation() -> NoReturn:
    while True:
        await asyncio.Event().wait()
