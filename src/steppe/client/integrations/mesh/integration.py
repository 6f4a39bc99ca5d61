"""What the built-in mesh adds to a node."""

from steppe.client.context.alloc import AllocContext, Allocs
from steppe.client.context.integration import Integration
from steppe.client.integrations.mesh.built_in import BuiltInControlPlane
from steppe.client.integrations.mesh.loopback import UpstreamAddress
from steppe.client.integrations.mesh.sidecar import Sidecar
from steppe.client.integrations.mesh.status import proxy_statuses
from steppe.client.node.node import LocalNode
from steppe.drivers.envoy import HOST_ENVOY
from steppe.model.proxies import node_picks_driver
from steppe.model.task import Task
from steppe.protocol.calls import Answering, ProxiesRead, ReadProxies


class MeshIntegration(Integration):
    def __init__(self, node: LocalNode, allocs: Allocs) -> None:
        super().__init__(node, allocs)
        self.group_hooks = (UpstreamAddress(),)
        self.task_hooks = (Sidecar(BuiltInControlPlane(), built_in=True),)
        self.calls = {ReadProxies: self._read_proxies}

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
        snapshot = filter(None, map(self.allocs.by_id.get, call.alloc_ids))
        await channel.send(ProxiesRead(proxies=await proxy_statuses(snapshot)))
