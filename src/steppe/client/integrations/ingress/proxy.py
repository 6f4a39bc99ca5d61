"""Keeping this node's ingress proxy running, and its configuration current."""

import asyncio
import time
from functools import partial
from typing import NoReturn

from msgspec.structs import replace

from steppe.base.concurrency import together
from steppe.base.loops import retry_forever
from steppe.base.waiting import Changes
from steppe.client.integrations.ingress.watcher import IngressWatcher
from steppe.client.node.node import LocalNode
from steppe.ingress import stats, xds
from steppe.ingress.directory import IngressDirectory
from steppe.ingress.process import EnvoyProcess
from steppe.ingress.snapshot import IngressSnapshot
from steppe.mesh.admin import EnvoyAdmin
from steppe.mesh.xds.parts import CLUSTERS, LISTENERS
from steppe.model.errors import SteppeError, Unavailable
from steppe.model.ingress import IngressStatus

_CHECK_SECONDS = 2
_REST_FACTOR = 9  # each change renders all files, which may take a tenth of the agent's time


class IngressProxy:
    def __init__(self, node: LocalNode, directory: IngressDirectory) -> None:
        self._node, self._settings, self._directory = node, node.config.ingress, directory
        self.process = EnvoyProcess(directory)
        self._applied: IngressSnapshot | None = None
        self._failure = "Envoy has not started"  # why it may not be answering
        self._changes = Changes()

    async def run(self) -> None:
        loops = self._follow_servers, self._keep_running, self._keep_saving, self._keep_listening
        await together(*(retry_forever("ingress", each) for each in loops))

    async def status(self) -> IngressStatus:
        settings, snapshot = self._settings, self._applied or IngressSnapshot()
        own = self._node.fingerprint.attributes.get("unique.network.ip-address", "")
        status = IngressStatus(
            address=settings.address or own,
            http_port=settings.http_port,
            https_port=settings.https_port,
        )
        routes_version = self._directory.version("http")
        try:
            with self._directory.admin() as admin:
                applied, version = await stats.applied_versions(admin), await admin.version()
                traffic = await stats.traffic(admin, snapshot.routes)
                problem = await self._listening_problem(admin, applied)
        except Unavailable:
            return replace(status, problem=self._failure)
        asked = (each.challenge for each in snapshot.hosts if routes_version in applied)
        tokens = tuple(each.token for each in asked if each)
        return replace(
            status, envoy_version=version, problem=problem, tokens=tokens, traffic=traffic
        )

    async def _follow_servers(self) -> NoReturn:
        """A running Envoy keeps its files if the saved snapshot is lost, until a server answers."""
        stored = self._applied or self._directory.load()
        with self._node.subscriptions.subscription() as subscription:
            watcher = IngressWatcher(self._node, subscription, stored or IngressSnapshot())
            while True:
                snapshot = watcher.update()
                is_known = stored or watcher.has_heard
                is_needed = (
                    stored or self._applied or snapshot.routes or not self._settings.on_demand
                )
                if is_known and is_needed and snapshot != self._applied:
                    began = time.thread_time()
                    self._apply(snapshot)
                    await asyncio.sleep(_REST_FACTOR * (time.thread_time() - began))
                else:
                    await watcher.until_changed()

    def _apply(self, snapshot: IngressSnapshot) -> None:
        if not self._applied:
            self._directory.create()
        self._directory.write(xds.render(snapshot, self._settings))
        self._applied = snapshot
        self._changes.announce()

    async def _keep_running(self) -> None:
        await self._changes.until(lambda: self._applied)
        if self._node.is_shutting_down:
            return
        try:
            raise Unavailable(await self.process.run())
        except SteppeError as error:
            self._failure = str(error)
            raise

    async def _keep_saving(self) -> None:
        """Not while the host shuts down: its tasks are then withdrawn, but return with the boot."""
        saved = None
        while True:
            await self._changes.until(partial(self._differs_from, saved))
            if self._node.is_shutting_down or not (saved := self._applied):
                return
            await asyncio.to_thread(self._directory.save, saved)

    def _differs_from(self, snapshot: IngressSnapshot | None) -> bool:
        return self._applied is not snapshot

    async def _keep_listening(self) -> NoReturn:
        """Envoy does not try a port again by itself."""
        checked = None
        while True:
            await self._changes.until(partial(self._differs_from, checked))
            latest = self._applied
            await asyncio.sleep(_CHECK_SECONDS)
            with self._directory.admin() as admin:
                problem = await self._listening_problem(admin, await stats.applied_versions(admin))
            if problem and latest is self._applied:
                self._directory.write_again(LISTENERS)
                raise Unavailable(problem)
            checked = latest

    async def _listening_problem(self, admin: EnvoyAdmin, applied: set[str]) -> str:
        for name in LISTENERS, CLUSTERS:
            if self._directory.version(name) not in applied:
                return f"Envoy has not accepted its {await admin.explain(name)}"
        return ""
