"""Which driver runs a task. Only for a proxy of the built-in mesh is that the node's choice."""

from steppe.client.runners.ledger import Ledger
from steppe.drivers.envoy import HOST_ENVOY
from steppe.model.proxies import node_picks_driver
from steppe.model.task import Task


def driver_for(ledger: Ledger, task: Task) -> str:
    """That of its present launch, or else of its next."""
    record, node = ledger.progress.tasks[task.name], ledger.node
    if record.launch_id and record.driver:
        return record.driver
    if not node_picks_driver(task, ledger.orders.group, node.fingerprint.attributes):
        return task.driver
    return task.driver if _can_use(ledger, task.driver) else HOST_ENVOY


def _can_use(ledger: Ledger, name: str) -> bool:
    """A container can join only a network that its engine has made, so that settles it."""
    networks = ledger.node.machine.networks
    if networks and (network := networks.records.get(ledger.id)):
        return network.maker == name
    driver = ledger.node.fingerprint.drivers.get(name)
    return bool(driver and driver.healthy)
