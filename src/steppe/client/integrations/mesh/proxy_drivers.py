"""Which driver runs a task. Only for a proxy of the built-in mesh is that the node's choice."""

from steppe.client.context.alloc import AllocContext
from steppe.drivers.envoy import HOST_ENVOY
from steppe.model.proxies import node_picks_driver
from steppe.model.task import Task


def driver_for(alloc: AllocContext, task: Task) -> str:
    """That of its present launch, or else of its next."""
    record, node = alloc.state.tasks[task.name], alloc.node
    if record.launch_id and record.driver:
        return record.driver
    if not node_picks_driver(task, alloc.desired.group, node.fingerprint.attributes):
        return task.driver
    return task.driver if _can_use(alloc, task.driver) else HOST_ENVOY


def _can_use(alloc: AllocContext, name: str) -> bool:
    """A container can join only a network that its engine has made, so that settles it."""
    networks = alloc.node.host.networks
    if networks and (network := networks.records.get(alloc.id)):
        return network.maker == name
    driver = alloc.node.fingerprint.drivers.get(name)
    return bool(driver and driver.healthy)
