"""Deleting a service registration by hand. Nodes' reports create them, in `steppe.state`."""

from steppe.model.errors import NotFound
from steppe.state.transaction import Transaction


def delete(tx: Transaction, namespace: str, name: str, instance_id: str) -> None:
    """Delete an instance. If its node still has it, the allocation's next report restores it."""
    instance = tx.state.registrations.get(instance_id)
    if not instance or (instance.namespace, instance.service_name) != (namespace, name):
        raise NotFound("service registration not found")
    tx.delete(tx.state.registrations, instance_id)
