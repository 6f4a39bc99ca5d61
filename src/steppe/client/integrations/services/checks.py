"""Keeping a result coming for each active check of an allocation."""

import asyncio
from abc import ABC, abstractmethod
from typing import NoReturn

from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import GroupHook
from steppe.client.integrations.services.results import (
    ActiveCheck,
    CheckResults,
    active_check,
    is_active,
)
from steppe.client.policy import checks, endpoints
from steppe.client.policy.resolved_services import ResolvedService
from steppe.discovery.probes import ProbeResult, probe
from steppe.model.errors import Invalid
from steppe.model.time import SECOND

_FIRST_PROBE_SECONDS = 0.5, 1.0  # gives a task time to listen, and spreads the probes of many


class CheckWatcher(GroupHook, ABC):
    """Runs `watch` for each active check of the services that it `covers`."""

    @abstractmethod
    def covers(self, resolved: ResolvedService) -> bool: ...

    @abstractmethod
    async def watch(self, alloc: AllocContext, key: str) -> None: ...

    async def run(self, alloc: AllocContext) -> NoReturn:
        watching: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            await alloc.until(lambda: alloc.resolved_services)
            while True:
                await alloc.until(lambda: set(self._active(alloc)) != watching.keys())
                active = dict.fromkeys(self._active(alloc))
                for key in [key for key in watching if key not in active]:
                    watching.pop(key).cancel()
                    alloc.attachment(CheckResults).latest.pop(key, None)
                for key in (key for key in active if key not in watching):
                    watching[key] = tasks.create_task(self.watch(alloc, key))

    def _active(self, alloc: AllocContext) -> list[str]:
        covered = filter(self.covers, alloc.resolved_services)
        return [key for each in covered for key in each.checks if is_active(alloc, each, key)]


class ProbeChecks(CheckWatcher):
    """The node itself probes the checks of services in Steppe's own discovery."""

    def covers(self, resolved: ResolvedService) -> bool:
        return resolved.catalog is None

    async def watch(self, alloc: AllocContext, key: str) -> NoReturn:
        loop, results = asyncio.get_running_loop(), alloc.attachment(CheckResults)
        pause = alloc.node.host.rng.uniform(*_FIRST_PROBE_SECONDS)
        while True:
            await asyncio.sleep(pause)
            began = loop.time()
            if active := active_check(alloc, key):
                if not checks.is_script(active.check):
                    outcome = await _probe(alloc, active)
                    results.add(key, active, outcome, outcome.status)
                elif ran := results.of_scripts.get(key):  # by the `ScriptChecks` hook
                    outcome = ProbeResult(checks.status_of(active.check, ran.finding), ran.output)
                    results.add(key, active, outcome, ran.finding)
                pause = max(0, began + active.check.interval / SECOND - loop.time())


async def _probe(alloc: AllocContext, active: ActiveCheck) -> ProbeResult:
    try:
        endpoint = endpoints.of_check(alloc.desired, alloc.state, *active, alloc.node_address)
    except Invalid as problem:
        return ProbeResult("failure", str(problem))
    return await probe(active.check, *endpoint)
