"""What the built-in mesh adds to a node. Its code is loaded only once a group joins a mesh."""

from functools import cached_property

from steppe.client.context.alloc import AllocContext, Allocs
from steppe.client.context.hooks import Hooks
from steppe.client.context.integration import Integration
from steppe.client.node.node import LocalNode
from steppe.drivers.envoy import HOST_ENVOY
from steppe.model.proxies import node_picks_driver
from steppe.model.task import Task
from steppe.protocol.calls import Answering, ProxiesRead, ReadProxies


class MeshIntegration(Integration):
    def __init__(self, node: LocalNode, allocs: Allocs) -> None:
        super().__init__(node, allocs)
        self.calls = {ReadProxies: self._read_proxies}

    def hooks_for(self, alloc: AllocContext) -> Hooks:
        return (
            self._hooks if any(each.connect for each in alloc.desired.group.services) else Hooks()
        )

    @cached_property
    def _hooks(self) -> Hooks:
        from steppe.client.integrations.mesh.built_in import BuiltInControlPlane
        from steppe.client.integrations.mesh.loopback import UpstreamAddress
        from steppe.client.integrations.mesh.sidecar import Sidecar

        return Hooks([UpstreamAddress()], [Sidecar(BuiltInControlPlane(), built_in=True)])

    def choose_driver(self, alloc: AllocContext, task: Task) -> str | None:
        """A standard proxy runs on the node's own Envoy where it cannot run in a container."""
        is_standard = node_picks_driver(task, alloc.desired.group, self.node.fingerprint.attributes)
        return HOST_ENVOY if is_standard and not self._can_use(alloc, task.driver) else None

    def _can_use(self, alloc: AllocContext, driver: str) -> bool:
        """A container can join only a network that its own engine has made."""
        networks = self.node.host.networks
        if networks and (network := networks.records.get(alloc.id)):
            return network.maker == driver
        found = self.node.fingerprint.drivers.get(driver)
        return bool(found and found.healthy)

    async def _read_proxies(self, call: ReadProxies, channel: Answering) -> None:
        from steppe.client.integrations.mesh.status import proxy_statuses

        snapshot = filter(None, map(self.allocs.by_id.get, call.alloc_ids))
        await channel.send(ProxiesRead(proxies=await proxy_statuses(snapshot)))
