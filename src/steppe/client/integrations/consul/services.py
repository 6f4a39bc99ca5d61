"""The part of the Consul integration that only a node which is to use Consul has."""

from steppe.client.context.alloc import AllocContext, Allocs
from steppe.client.context.hooks import Hooks
from steppe.client.context.integration import Integration
from steppe.client.integrations.consul.alloc_services import AllocServices
from steppe.client.integrations.consul.checks import ConsulChecks, ConsulEvents
from steppe.client.integrations.consul.connection import ConsulConnection
from steppe.client.integrations.consul.registrations import ConsulCatalog
from steppe.client.integrations.consul.token import ConsulToken
from steppe.client.node.node import LocalNode
from steppe.consul.settings import ConsulSettings
from steppe.model.time import Duration


class ConsulServices(Integration):
    """Finds Consul, registers services there, follows their checks and gets tokens for tasks."""

    task_hooks = (ConsulToken(),)

    def __init__(self, node: LocalNode, allocs: Allocs, settings: ConsulSettings) -> None:
        super().__init__(node, allocs)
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
        self.group_hooks = ConsulChecks(), ConsulEvents()
        self._publish_attributes()

    def hooks_for(self, alloc: AllocContext) -> Hooks:
        return Hooks(self.group_hooks if alloc.desired.group.all_services else (), self.task_hooks)

    async def start(self) -> None:
        await self._consul.first_fingerprint()

    async def run(self) -> None:
        await self._consul.run(lambda: [each.attachment(AllocServices) for each in self.allocs])

    async def close(self) -> None:
        await self._consul.api.close()

    def alloc_changed(self, alloc: AllocContext) -> None:
        alloc.attachment(AllocServices).refresh()

    async def before_kill(self, alloc: AllocContext) -> Duration:
        """Wait briefly until Consul has dropped the services: `shutdown_delay` counts from then."""
        if alloc.state.fenced or not any(each.catalog for each in alloc.resolved_services):
            return 0
        began = alloc.now()
        await self._consul.until_withdrawn(alloc.attachment(AllocServices))
        return max(0, alloc.now() - began)

    def _publish_attributes(self) -> None:
        self.node.store.update_node(consul=self._consul.facts)
        self.node.set_attributes("consul", self._consul.attributes)
