"""Keeps one running proxy's files true, and follows it through its stages."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import NoReturn

from msgspec.structs import replace

from steppe.client.decisions import proxies
from steppe.client.decisions.records import ProxyState
from steppe.client.mesh.directory import ProxyDirectory
from steppe.client.mesh.learner import Learner
from steppe.client.steps.site import Site
from steppe.drivers.concurrency import first
from steppe.mesh.admin import Stats
from steppe.mesh.plan import Knowledge, Plan
from steppe.mesh.xds import parts
from steppe.mesh.xds.files import Door
from steppe.model.errors import Unavailable

# Envoy announces nothing, so it is asked while something is awaited of it: less and less often.
_FIRST_LOOK_SECONDS = 0.02
_SLOWING = 1.3
_LAST_LOOK_SECONDS = 1.0
_RESEND_SECONDS = 5  # what it has rejected: a port that was taken may be free by now


class Keeper:
    def __init__(self, site: Site, plan: Plan, directory: ProxyDirectory, learner: Learner) -> None:
        self._site, self._plan, self._directory, self._learner = site, plan, directory, learner
        self._ledger = site.ledger
        self._stats = Stats()
        self._rejected: list[str] = []
        self._resend_at = 0.0
        self._told: set[str] = set()

    async def run(self) -> NoReturn:
        pause = _FIRST_LOOK_SECONDS
        while True:
            situation = self._situation()
            known = self._learner.learn()
            is_at_rest = not known or await self._converge(known)
            waits = [self._learner.until_news(), self._until_other_than(situation)]
            if await first(*waits, *([] if is_at_rest else [asyncio.sleep(pause, True)])):
                pause = min(_SLOWING * pause, _LAST_LOOK_SECONDS)
            else:
                pause = _FIRST_LOOK_SECONDS

    @property
    def _state(self) -> ProxyState:
        state = self._site.record.proxy
        assert state is not None  # its bootstrap has set it
        return state

    def _is_wanted(self) -> bool:
        ledger = self._ledger
        return proxies.is_wanted(ledger.orders, ledger.progress, ledger.offers, self._site.name)

    def _situation(self) -> object:
        return self._state, self._is_wanted(), self._door()

    async def _until_other_than(self, situation: object) -> None:
        await self._ledger.until(lambda: self._situation() != situation)

    def _door(self) -> Door:
        progress, state = self._ledger.progress, self._state
        if state.stage == "draining":
            return Door(is_open=self._ledger.now() < proxies.closes_at(progress, state))
        is_due = state.port and self._is_wanted() and proxies.is_passing(progress, state)
        if state.stage == "ready" and is_due:
            probe = f"probe-{progress.launches}"
            return Door(bool(self._stats.count(f"cluster.{probe}.health_check.success")), probe)
        return Door(is_open=state.stage == "serving")

    async def _converge(self, known: Knowledge) -> bool:
        """Whether nothing more is awaited of Envoy."""
        door, stage = self._door(), self._state.stage
        self._write(known, door)
        versions = self._directory.versions()
        self._stats = Stats()
        with contextlib.suppress(Unavailable), self._directory.admin() as admin:  # not up yet
            self._stats = stats = await admin.stats()
            if stats.has_started and stats.is_hanging_up != (stage == "draining"):
                await admin.hang_up(stage == "draining")
            self._rejected = [await admin.explain(each) for each in stats.rejected(versions)]
        behind = self._stats.behind(versions)
        following = proxies.next_stage(
            stage,
            is_wanted=self._is_wanted(),
            is_open=door.is_open,
            is_applied=self._stats.has_started and parts.LISTENERS not in behind,
            callers=self._stats.callers,
        )
        if following != stage:
            state = replace(self._state, stage=following, since=self._ledger.now())
            self._ledger.record_task(self._site.name, replace(self._site.record, proxy=state))
        self._tell(self._troubles(known))
        is_waiting = door.probe or stage in ("starting", "draining")
        return self._stats.has_started and not (behind or is_waiting)

    def _write(self, known: Knowledge, door: Door) -> None:
        now = asyncio.get_running_loop().time()
        if self._rejected and now >= self._resend_at:
            self._resend_at = now + _RESEND_SECONDS
            self._directory.forget_writes()
        self._directory.write(known, door)

    def _troubles(self, known: Knowledge) -> Iterable[str]:
        yield from (f"Envoy rejects its {each}" for each in self._rejected)
        if refusal := self._learner.refusal:
            yield f"The certificate cannot be renewed: {refusal}"
        for name, (_, destination) in self._plan.routes.items():
            if not known.endpoints[name]:
                yield f'Upstream "{destination.service}" has no healthy instance'

    def _tell(self, troubles: Iterable[str]) -> None:
        """Each when it begins."""
        told, self._told = self._told, set(troubles)
        for trouble in sorted(self._told - told):
            self._site.tell("Mesh", trouble)
