"""Keeps one running proxy's files true, and follows it through its stages."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import NoReturn

from msgspec.structs import replace

from steppe.base.concurrency import first
from steppe.client.context.task import TaskContext
from steppe.client.integrations.mesh import stages
from steppe.client.integrations.mesh.config_watcher import ProxyConfigWatcher
from steppe.client.integrations.mesh.directory import ProxyDirectory
from steppe.client.policy import proxies
from steppe.client.policy.records import ProxyState
from steppe.mesh.admin import Stats
from steppe.mesh.plan import MeshSnapshot, ProxyPlan
from steppe.mesh.xds import parts
from steppe.mesh.xds.files import PublicListener
from steppe.model.errors import Unavailable

# Envoy announces nothing, so it is asked while something is awaited of it: less and less often.
_FIRST_LOOK_SECONDS = 0.02
_SLOWING = 1.3
_LAST_LOOK_SECONDS = 1.0
_RESEND_SECONDS = 5  # what it has rejected: a port that was taken may be free by now


class ProxyController:
    def __init__(
        self,
        ctx: TaskContext,
        plan: ProxyPlan,
        directory: ProxyDirectory,
        watcher: ProxyConfigWatcher,
    ) -> None:
        self._ctx, self._plan, self._directory, self._watcher = ctx, plan, directory, watcher
        self._alloc = ctx.alloc
        self._stats = Stats()
        self._rejected: list[str] = []
        self._resend_at = 0.0
        self._told: set[str] = set()

    async def run(self) -> NoReturn:
        pause = _FIRST_LOOK_SECONDS
        while True:
            situation = self._situation()
            known = self._watcher.learn()
            is_at_rest = not known or await self._converge(known)
            waits = [self._watcher.until_news(), self._until_other_than(situation)]
            if await first(*waits, *([] if is_at_rest else [asyncio.sleep(pause, True)])):
                pause = min(_SLOWING * pause, _LAST_LOOK_SECONDS)
            else:
                pause = _FIRST_LOOK_SECONDS

    @property
    def _proxy(self) -> ProxyState:
        proxy = self._ctx.record.proxy
        assert proxy is not None  # its bootstrap has set it
        return proxy

    def _is_wanted(self) -> bool:
        alloc = self._alloc
        return proxies.is_wanted(
            alloc.desired, alloc.state, alloc.resolved_services, self._ctx.name
        )

    def _situation(self) -> object:
        return self._proxy, self._is_wanted(), self._door()

    async def _until_other_than(self, situation: object) -> None:
        await self._alloc.until(lambda: self._situation() != situation)

    def _door(self) -> PublicListener:
        state, proxy = self._alloc.state, self._proxy
        if proxy.stage == "draining":
            return PublicListener(is_open=self._alloc.now() < stages.closes_at(state, proxy))
        is_due = proxy.port and self._is_wanted() and stages.is_passing(state, proxy)
        if proxy.stage == "ready" and is_due:
            probe = f"probe-{state.launches}"
            return PublicListener(
                bool(self._stats.count(f"cluster.{probe}.health_check.success")), probe
            )
        return PublicListener(is_open=proxy.stage == "serving")

    async def _converge(self, known: MeshSnapshot) -> bool:
        """Whether nothing more is awaited of Envoy."""
        door, stage = self._door(), self._proxy.stage
        self._write(known, door)
        versions = self._directory.versions()
        self._stats = Stats()
        with contextlib.suppress(Unavailable), self._directory.admin() as admin:  # not up yet
            self._stats = stats = await admin.stats()
            if stats.has_started and stats.is_hanging_up != (stage == "draining"):
                await admin.hang_up(stage == "draining")
            self._rejected = [await admin.explain(each) for each in stats.rejected(versions)]
        behind = self._stats.behind(versions)
        following = stages.next_stage(
            stage,
            is_wanted=self._is_wanted(),
            is_open=door.is_open,
            is_applied=self._stats.has_started and parts.LISTENERS not in behind,
            callers=self._stats.callers,
        )
        if following != stage:
            proxy = replace(self._proxy, stage=following, since=self._alloc.now())
            self._alloc.record_task(self._ctx.name, replace(self._ctx.record, proxy=proxy))
        self._tell(self._troubles(known))
        is_waiting = door.probe or stage in ("starting", "draining")
        return self._stats.has_started and not (behind or is_waiting)

    def _write(self, known: MeshSnapshot, door: PublicListener) -> None:
        now = asyncio.get_running_loop().time()
        if self._rejected and now >= self._resend_at:
            self._resend_at = now + _RESEND_SECONDS
            self._directory.forget_writes()
        self._directory.write(known, door)

    def _troubles(self, known: MeshSnapshot) -> Iterable[str]:
        yield from (f"Envoy rejects its {each}" for each in self._rejected)
        if refusal := self._watcher.refusal:
            yield f"The certificate cannot be renewed: {refusal}"
        for name, (_, destination) in self._plan.routes.items():
            if not known.endpoints[name]:
                yield f'Upstream "{destination.service}" has no healthy instance'

    def _tell(self, troubles: Iterable[str]) -> None:
        """Each when it begins."""
        told, self._told = self._told, set(troubles)
        for trouble in sorted(self._told - told):
            self._ctx.tell("Mesh", trouble)
