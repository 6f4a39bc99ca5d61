"""What Consul adds to a node. Its code is loaded only as far as the node has a use for it."""

from functools import cached_property

from steppe.client.context.alloc import AllocContext, Allocs
from steppe.client.context.hooks import Hooks
from steppe.client.context.integration import Integration
from steppe.client.node.node import LocalNode
from steppe.model.time import Duration


class ConsulIntegration(Integration):
    """On a node that is not to use Consul, its hooks only tell a job that needs it so."""

    def __init__(self, node: LocalNode, allocs: Allocs) -> None:
        super().__init__(node, allocs)
        self._services = Integration(node, allocs)  # which does nothing
        if node.config.consul:
            from steppe.client.integrations.consul.services import ConsulServices

            self._services = ConsulServices(node, allocs, node.config.consul)
        self.catalog = self._services.catalog

    def hooks_for(self, alloc: AllocContext) -> Hooks:
        usual = self._services.hooks_for(alloc)
        if not any(each.connect for each in alloc.desired.group.services):
            return usual
        return Hooks([*self._connect.group, *usual.group], [*usual.task, *self._connect.task])

    @cached_property
    def _connect(self) -> Hooks:
        from steppe.client.integrations.consul.control_plane import ConsulControlPlane
        from steppe.client.integrations.consul.native import NativeService
        from steppe.client.integrations.consul.sockets import ConsulSockets
        from steppe.client.integrations.mesh.sidecar import Sidecar

        sidecar = Sidecar(ConsulControlPlane(), built_in=False)
        return Hooks([ConsulSockets()], [NativeService(), sidecar])

    async def start(self) -> None:
        await self._services.start()

    async def run(self) -> None:
        await self._services.run()

    async def close(self) -> None:
        await self._services.close()

    def alloc_changed(self, alloc: AllocContext) -> None:
        self._services.alloc_changed(alloc)

    async def before_kill(self, alloc: AllocContext) -> Duration:
        return await self._services.before_kill(alloc)
