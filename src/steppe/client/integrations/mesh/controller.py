"""Keeping a running proxy's configuration files current, and moving it through its stages."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import NoReturn

from msgspec.structs import replace

from steppe.base.concurrency import first
from steppe.client.context.problems import OpenProblems
from steppe.client.context.task import TaskContext
from steppe.client.integrations.mesh import stages
from steppe.client.integrations.mesh.config_watcher import MOST_VIRTUAL_ROUTES, ProxyConfigWatcher
from steppe.client.integrations.mesh.directory import ProxyDirectory
from steppe.client.policy import proxies
from steppe.client.policy.records import ProxyState
from steppe.mesh.admin import EnvoyStats
from steppe.mesh.plan import MeshSnapshot, ProxyPlan
from steppe.mesh.xds import parts
from steppe.mesh.xds.files import PublicListenerState
from steppe.model.errors import Unavailable

# Envoy pushes nothing, so it is polled, less and less often, until it has applied a change.
_FIRST_LOOK_SECONDS = 0.02
_SLOWING = 1.3
_LAST_LOOK_SECONDS = 1.0
_RESEND_SECONDS = 5  # for configuration that Envoy rejected: a port may be free by now


class ProxyController:
    """The control loop of one running proxy."""

    def __init__(
        self,
        ctx: TaskContext,
        plan: ProxyPlan,
        directory: ProxyDirectory,
        watcher: ProxyConfigWatcher,
    ) -> None:
        self._ctx, self._plan, self._directory, self._watcher = ctx, plan, directory, watcher
        self._alloc = ctx.alloc
        self._stats = EnvoyStats()
        self._rejected: list[str] = []
        self._resend_at = 0.0
        self._open = OpenProblems(ctx, "Mesh")

    async def run(self) -> NoReturn:
        pause = _FIRST_LOOK_SECONDS
        while True:
            inputs = self._inputs()
            snapshot = self._watcher.update()
            is_at_rest = not snapshot or await self._converge(snapshot)
            waits = [self._watcher.until_changed(), self._until_other_than(inputs)]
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

    def _inputs(self) -> object:
        return self._proxy, self._is_wanted(), self._public_listener()

    async def _until_other_than(self, inputs: object) -> None:
        await self._alloc.until(lambda: self._inputs() != inputs)

    def _public_listener(self) -> PublicListenerState:
        state, proxy = self._alloc.state, self._proxy
        if proxy.stage == "draining":
            return PublicListenerState(is_open=self._alloc.now() < stages.closes_at(state, proxy))
        is_due = proxy.port and self._is_wanted() and stages.is_passing(state, proxy)
        if proxy.stage == "ready" and is_due:
            probe = f"probe-{state.launches}"
            return PublicListenerState(
                bool(self._stats.count(f"cluster.{probe}.health_check.success")), probe
            )
        return PublicListenerState(is_open=proxy.stage == "serving")

    async def _converge(self, snapshot: MeshSnapshot) -> bool:
        """Write the files and advance the stage. True once Envoy has applied everything."""
        listener, stage = self._public_listener(), self._proxy.stage
        self._write(snapshot, listener)
        versions = self._directory.versions()
        self._stats = EnvoyStats()
        with contextlib.suppress(Unavailable), self._directory.admin() as admin:  # not up yet
            self._stats = stats = await admin.stats()
            if stats.has_started and stats.is_draining != (stage == "draining"):
                await admin.set_draining(stage == "draining")
            self._rejected = [await admin.explain(each) for each in stats.rejected(versions)]
        behind = self._stats.behind(versions)
        following = stages.next_stage(
            stage,
            is_wanted=self._is_wanted(),
            is_open=listener.is_open,
            is_applied=self._stats.has_started and parts.LISTENERS not in behind,
            callers=self._stats.callers,
        )
        if following != stage:
            proxy = replace(self._proxy, stage=following, since=self._alloc.now())
            self._alloc.record_task(self._ctx.name, replace(self._ctx.record, proxy=proxy))
        self._open.update(self._problems(snapshot))
        is_waiting = listener.probe or stage in ("starting", "draining")
        return self._stats.has_started and not (behind or is_waiting)

    def _write(self, snapshot: MeshSnapshot, listener: PublicListenerState) -> None:
        now = asyncio.get_running_loop().time()
        if self._rejected and now >= self._resend_at:
            self._resend_at = now + _RESEND_SECONDS
            self._directory.forget_writes()
        self._directory.write(snapshot, listener)

    def _problems(self, snapshot: MeshSnapshot) -> Iterable[str]:
        yield from (f"Envoy rejects its {each}" for each in self._rejected)
        if refusal := self._watcher.refusal:
            yield f"The certificate cannot be renewed: {refusal}"
        if len(snapshot.virtual) == MOST_VIRTUAL_ROUTES:
            yield f"Only {MOST_VIRTUAL_ROUTES} services are routed: name those needed in upstreams"
        for name, (_, destination) in self._plan.routes.items():
            if not snapshot.endpoints[name]:
                yield f'Upstream "{destination.service}" has no healthy instance'
