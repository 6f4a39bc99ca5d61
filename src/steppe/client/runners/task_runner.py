"""Carries out what one task's record calls for. It keeps nothing that a restart would lose."""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from steppe.client.decisions import events, launches, lifecycle, proxies
from steppe.client.decisions.roles import Role
from steppe.client.mesh.proxy_drivers import driver_for
from steppe.client.runners.preparation import Preparation
from steppe.client.steps.site import Site
from steppe.client.steps.step import Scope
from steppe.drivers.concurrency import first
from steppe.drivers.driver import Ended, Running
from steppe.model.errors import Invalid, Refusal, Unavailable
from steppe.model.task_state import TaskEvent
from steppe.model.time import Instant

log = logging.getLogger(__name__)


class _Failure(NamedTuple):
    event: TaskEvent
    recoverable: bool


class TaskRunner:
    def __init__(self, site: Site, preparation: Preparation) -> None:
        self._site, self._preparation = site, preparation
        self._ledger, self._node = site.ledger, site.ledger.node

    async def run(self) -> None:
        """Until the allocation has ended and nothing of the task is left."""
        while not self._is_done():
            match self._site.record.stage:
                case "idle":
                    await self._await_turn()
                case "starting":
                    await self._start()
                case "running":
                    await self._watch()
                case "ended":
                    await self._clear_away()

    def _is_done(self) -> bool:
        return self._ledger.progress.has_ended and self._site.record.stage == "idle"

    async def _await_turn(self) -> None:
        ledger, site = self._ledger, self._site
        await ledger.until_due(lambda: 0 if self._is_done() else self._start_time())
        if self._is_done():
            return
        driver = driver_for(ledger, ledger.orders.task(site.name))
        if driver in self._node.machine.drivers:
            begun = launches.begin(ledger.progress, ledger.id, site.name, ledger.now(), driver)
            ledger.record(begun)
        else:
            missing = Invalid(f'this node has no driver "{driver}"')
            self._fail(self._failure(events.driver_failure, missing))

    def _start_time(self) -> Instant | None:
        ledger, site = self._ledger, self._site
        is_free = ledger.is_cleared or Role.of(site.task) is Role.POSTSTOP
        if site.record.is_dead or not is_free:
            return None
        is_next = lifecycle.may_start(ledger.orders, ledger.progress, site.name)
        return site.record.start_at if is_next else None

    async def _start(self) -> None:
        """A start that fails or is cut short may have begun: the driver has the last word."""
        site = self._site
        failure = await first(self._ledger.until(lambda: site.record.kill), self._launch())
        seen = await site.driver.look_up(site.record.launch_id)
        if failure and seen is None:
            self._fail(failure)
        else:
            self._observe(seen)

    async def _launch(self) -> _Failure | None:
        site = self._site
        await self._node.store.durable()
        try:
            spec = await self._preparation.prepare(site)
        except Exception as error:
            return self._failure(events.setup_failure, error)
        if site.record.kill:
            return None
        try:
            await site.driver.start(spec, partial(site.tell, "Driver"))
        except Exception as error:
            return self._failure(events.driver_failure, error)
        return None

    async def _watch(self) -> None:
        site = self._site
        exits = site.driver.wait(site.record.launch_id)
        self._observe(await first(exits, self._kill(), self._preparation.attend_task(site)))

    async def _kill(self) -> Ended:
        """When asked to. The time to force it is stored, so no restart of the agent extends it."""
        ledger, site = self._ledger, self._site
        await ledger.until(lambda: site.record.kill)
        lag = await ledger.await_withdrawal()  # `shutdown_delay` counts from then
        await ledger.until_due(lambda: self._signal_time() + lag)
        await first(self._node.store.durable(), self._until_stop_is_attempted())
        kill = site.record.kill
        assert kill is not None  # only the launch's end withdraws it
        timeout = min(site.task.kill_timeout, self._node.config.max_kill_timeout)
        if kill.force_at is None:
            timed = replace(kill, force_at=ledger.now() + timeout)
            ledger.record_task(site.name, replace(site.record, kill=timed))
        else:
            timeout = min(timeout, max(0, kill.force_at - ledger.now()))
        return await site.driver.stop(site.record.launch_id, site.task.kill_signal, timeout)

    def _signal_time(self) -> Instant:
        ledger, kill = self._ledger, self._site.record.kill
        assert kill is not None
        return proxies.signal_time(ledger.orders, ledger.progress, ledger.offers, kill)

    async def _until_stop_is_attempted(self) -> None:
        """A full disk holds back a restart, which could not be finished, but never a stop."""
        site = self._site
        await self._ledger.until(lambda: site.record.kill and not site.record.kill.restart)
        await self._node.store.attempted()

    async def _clear_away(self) -> None:
        site = self._site
        await self._preparation.tear_down_task(site, Scope.LAUNCH)
        await self._node.store.durable()  # until then, only the driver knows how it ended
        await site.driver.forget(site.record.launch_id)
        self._ledger.record_task(site.name, replace(site.record, stage="idle", launch_id=""))

    def _observe(self, seen: Running | Ended | None) -> None:
        ledger, name, rng = self._ledger, self._site.name, self._node.machine.rng
        ledger.record(
            launches.observe(ledger.orders, ledger.progress, name, seen, ledger.now(), rng)
        )

    def _failure(self, event: Callable[[str, Instant], TaskEvent], error: Exception) -> _Failure:
        foreseen = isinstance(error, Refusal)
        cause = str(error) if foreseen else f"internal error: {error!r}"
        title = f'task "{self._site.name}" of allocation {self._ledger.id}'
        log.warning("%s did not start: %s", title, cause, exc_info=not foreseen)
        return _Failure(event(cause, self._ledger.now()), isinstance(error, Unavailable))

    def _fail(self, failure: _Failure) -> None:
        site, rng = self._site, self._node.machine.rng
        failed = launches.fail_to_start(
            site.record, site.task, failure.event, recoverable=failure.recoverable, rng=rng
        )
        self._ledger.record_task(site.name, failed)
