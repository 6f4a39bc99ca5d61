"""Wires the kinds of volume into the node. CSI's code is loaded only once a task needs it."""

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from steppe.base.concurrency import together
from steppe.client.context.alloc import AllocContext, Allocs
from steppe.client.context.hooks import Hooks, TaskHook
from steppe.client.context.integration import Integration
from steppe.client.context.task import TaskContext
from steppe.client.integrations.volumes.hooks import VolumeClaims, VolumeMounts, VolumeProvider
from steppe.client.integrations.volumes.host_volumes import HostVolumes
from steppe.client.node.node import LocalNode
from steppe.drivers.driver import LaunchSpec
from steppe.model.time import Duration
from steppe.model.volume import VolumeUse
from steppe.protocol import calls

if TYPE_CHECKING:
    from steppe.client.integrations.volumes.csi_mounts import CsiMounts
    from steppe.client.integrations.volumes.csi_plugins import CsiPlugins

_CSI_RECORDS = "csi-mounts.json"


class _Csi(NamedTuple):
    plugins: "CsiPlugins"
    mounts: "CsiMounts"


class VolumesIntegration(Integration):
    def __init__(self, node: LocalNode, allocs: Allocs) -> None:
        super().__init__(node, allocs)
        self._host_volumes = HostVolumes(node, allocs)
        self._has_csi = asyncio.Event()
        self.group_hooks = (VolumeClaims(self._provider_of),)
        self.task_hooks = VolumeMounts(self._provider_of), _PluginTask(self)
        self.calls = {
            calls.CreateHostVolume: self._host_volumes.create,
            calls.DeleteHostVolume: self._host_volumes.delete,
            calls.CallController: lambda *given: self.csi.plugins.call_controller(*given),
            calls.ReleaseVolume: lambda *given: self.csi.mounts.release(*given),
            calls.ExpandVolume: lambda *given: self.csi.mounts.expand(*given),
        }

    @cached_property
    def csi(self) -> _Csi:
        from steppe.client.integrations.volumes.csi_mounts import CsiMounts
        from steppe.client.integrations.volumes.csi_plugins import CsiPlugins
        from steppe.csi.host import CsiHost

        host = CsiHost(self.node.config.data_dir / _CSI_RECORDS, self.node.id)
        plugins = CsiPlugins(self.node, host)
        mounts = CsiMounts(self.node, self.allocs, host, plugins)
        self._has_csi.set()
        return _Csi(plugins, mounts)

    def hooks_for(self, alloc: AllocContext) -> Hooks:
        group = alloc.desired.group
        has_use = group.volumes or group.csi_plugins or any(e.volume_mounts for e in group.tasks)
        return super().hooks_for(alloc) if has_use else Hooks()

    async def start(self) -> None:
        self._host_volumes.load()

    async def run(self) -> None:
        await together(self._host_volumes.restore(), self._unmount())

    async def reload(self) -> None:
        await self._host_volumes.plugins.find()

    def alloc_changed(self, alloc: AllocContext) -> None:
        has_part = alloc.desired.allocation.volumes or alloc.desired.group.csi_plugins
        if self._has_csi.is_set() and has_part:
            self.csi.mounts.changes.announce()

    async def before_kill(self, alloc: AllocContext) -> Duration:
        """A plugin first unmounts the volumes of the allocations that are stopping too."""
        for config in alloc.desired.group.csi_plugins:
            if config.is_node and not alloc.desired.allocation.volumes:
                await self.csi.mounts.until_unmounted(config.id)
        return 0

    async def _unmount(self) -> None:
        if not (self.node.config.data_dir / _CSI_RECORDS).exists():
            await self._has_csi.wait()
        await self.csi.mounts.keep_unmounting()

    def _provider_of(self, use: VolumeUse) -> VolumeProvider:
        return self.csi.mounts if use.plugin_id else self._host_volumes


class _PluginTask(TaskHook):
    """For a task with a `csi_plugin` block."""

    def __init__(self, volumes: VolumesIntegration) -> None:
        self._volumes = volumes

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        if config := ctx.task.csi_plugin_config:
            self._volumes.csi.plugins.prepare(ctx, config)

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        config = ctx.task.csi_plugin_config
        return self._volumes.csi.plugins.amend_spec(ctx, config, spec) if config else spec

    async def run(self, ctx: TaskContext) -> None:
        if config := ctx.task.csi_plugin_config:
            await self._volumes.csi.plugins.watch(ctx, config)

    async def teardown(self, ctx: TaskContext) -> None:
        if ctx.task.csi_plugin_config:
            self._volumes.csi.plugins.tear_down(ctx)
