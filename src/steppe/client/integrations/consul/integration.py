"""What Consul adds to a node."""

from collections.abc import Sequence

from steppe.client.context.alloc import AllocContext, Allocs
from steppe.client.context.hooks import GroupHook
from steppe.client.context.integration import Integration
from steppe.client.integrations.consul.alloc_services import AllocServices
from steppe.client.integrations.consul.checks import ConsulChecks, ConsulEvents
from steppe.client.integrations.consul.connection import ConsulConnection
from steppe.client.integrations.consul.control_plane import ConsulControlPlane
from steppe.client.integrations.consul.native import NativeService
from steppe.client.integrations.consul.registrations import ConsulCatalog
from steppe.client.integrations.consul.sockets import ConsulSockets
from steppe.client.integrations.consul.token import ConsulToken
from steppe.client.integrations.mesh.sidecar import Sidecar
from steppe.client.node.node import LocalNode
from steppe.model.time import Duration


class ConsulIntegration(Integration):
    """On a node that is not to use Consul, its hooks only tell a job that needs it so."""

    group_hooks: Sequence[GroupHook] = (ConsulSockets(),)
    task_hooks = ConsulToken(), NativeService(), Sidecar(ConsulControlPlane(), built_in=False)

    def __init__(self, node: LocalNode, allocs: Allocs) -> None:
        super().__init__(node, allocs)
        self._consul: ConsulConnection | None = None
        if settings := node.config.consul:
            self._consul = ConsulConnection(
                settings,
                (node.id, node.secret),
                node.store.node.consul,
                self._publish_attributes,
                node.identity,
                node.config.data_dir,
            )
            node.provide(self._consul)
            self.catalog = ConsulCatalog()
            self.group_hooks = *self.group_hooks, ConsulChecks(), ConsulEvents()
            self._publish_attributes()

    async def start(self) -> None:
        if self._consul:
            await self._consul.first_fingerprint()

    async def run(self) -> None:
        if self._consul:
            await self._consul.run(lambda: [each.attachment(AllocServices) for each in self.allocs])

    async def close(self) -> None:
        if self._consul:
            await self._consul.api.close()

    def alloc_changed(self, alloc: AllocContext) -> None:
        if self._consul:
            alloc.attachment(AllocServices).refresh()

    async def before_kill(self, alloc: AllocContext) -> Duration:
        """Wait briefly until Consul has dropped the services: `shutdown_delay` counts from then."""
        has_services = any(each.catalog for each in alloc.resolved_services)
        if not (self._consul and has_services) or alloc.state.fenced:
            return 0
        began = alloc.now()
        await self._consul.until_withdrawn(alloc.attachment(AllocServices))
        return max(0, alloc.now() - began)

    def _publish_attributes(self) -> None:
        if consul := self._consul:
            self.node.store.update_node(consul=consul.facts)
            self.node.set_attributes("consul", consul.attributes)
