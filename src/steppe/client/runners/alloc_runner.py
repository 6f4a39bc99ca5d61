"""One allocation, from its arrival or restoration until nothing of it is left."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from steppe.client.decisions import health, launches
from steppe.client.runners.ledger import Ledger
from steppe.client.runners.preparation import Preparation
from steppe.client.runners.task_runner import TaskRunner
from steppe.client.steps.basic import start_over_if_emptied
from steppe.client.steps.site import Site
from steppe.client.steps.step import Scope, Steps
from steppe.client.waiting import persevere
from steppe.drivers.concurrency import first
from steppe.drivers.driver import Ended, Running
from steppe.model.errors import Unavailable

log = logging.getLogger(__name__)


class AllocRunner:
    def __init__(self, ledger: Ledger, steps: Steps) -> None:
        self.ledger = ledger
        self.sites = {name: Site(ledger, name) for name in ledger.progress.tasks}
        self.preparation = Preparation(ledger, steps)
        self.files_removed = asyncio.Event()

    async def check(self) -> None:
        """Learn what became of the tasks while no agent ran. Nothing is judged on part of it."""
        ledger, rng = self.ledger, self.ledger.node.machine.rng
        found: dict[str, Running | Ended | None] = {}
        for name, site in self.sites.items():
            if site.record.is_active:
                try:
                    found[name] = await site.driver.look_up(site.record.launch_id)
                except Unavailable as error:  # unknown is not gone: its runner will ask again
                    log.warning(
                        'cannot check task "%s" of allocation %s: %s', name, ledger.id, error
                    )
        progress = ledger.progress
        for name, seen in found.items():
            progress = launches.observe(ledger.orders, progress, name, seen, ledger.now(), rng)
        ledger.record(progress)
        start_over_if_emptied(ledger)

    async def run(self, clearance: Callable[[], Awaitable[None]]) -> None:
        """No task starts before `clearance` has returned."""
        title = f"allocation {self.ledger.id}"
        async with asyncio.TaskGroup() as tasks:
            for name, site in self.sites.items():
                runner = TaskRunner(site, self.preparation)
                tasks.create_task(persevere(f'task "{name}" of {title}', runner.run))
            if not self.ledger.progress.has_ended:
                await first(
                    self.ledger.until_ended(),
                    persevere(title, partial(self._clear_and_attend, clearance)),
                    persevere(title, self._keep_judging),
                )
            await persevere(title, self._wind_up)

    async def _clear_and_attend(self, clearance: Callable[[], Awaitable[None]]) -> NoReturn:
        await clearance()
        self.ledger.clear()
        await self.preparation.attend_group()

    async def _keep_judging(self) -> NoReturn:
        ledger = self.ledger
        while True:
            await ledger.until_due(lambda: health.next_look(ledger.orders, ledger.progress))
            ledger.record(ledger.progress)

    async def _wind_up(self) -> None:
        ledger = self.ledger
        await self.preparation.tear_down(Scope.BOOT)
        await ledger.until(lambda: ledger.progress.collected or ledger.orders.removed)
        await self.preparation.tear_down(Scope.ALLOCATION)
        self.files_removed.set()
        # Until the servers know that it has ended, only its record keeps it from running again.
        await ledger.until(lambda: ledger.orders.removed or ledger.orders.allocation.has_ended)
