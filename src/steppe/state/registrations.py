"""Service registrations. They are updated in the transaction that changes their allocation."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from steppe.model.allocation import Allocation
from steppe.model.discovery import ServiceInstance, ServiceRegistration
from steppe.state.transaction import Change, Transaction


def register(tx: Transaction, allocation: Allocation, instances: Sequence[ServiceInstance]) -> None:
    """Set the allocation's service instances, writing only what differs."""
    table = tx.state.registrations
    if not (instances or table):
        return
    before = {each.id: each for each in tx.state.instances_of_allocation[allocation.id]}
    for instance in instances:
        old = before.pop(instance.id, None)
        if not old and instance.id in table:
            continue  # the ID belongs to another allocation, which a node may not overwrite
        new = ServiceRegistration(
            **asdict(instance),
            namespace=allocation.namespace,
            job_id=allocation.job_id,
            alloc_id=allocation.id,
            node_id=allocation.node_id,
            datacenter=tx.state.nodes[allocation.node_id].datacenter,
        )
        if not old or new != replace(old, create_index=0, modify_index=0):
            tx.put(table, new)
    for instance_id in before:
        tx.delete(table, instance_id)


def refresh(tx: Transaction, of_allocations: Sequence[Change]) -> None:
    """Follow changes to allocations: withdraw a stopped one's instances, mark a silent one's.

    So an instance is withdrawn before its node hears of the stop.
    """
    state = tx.state
    if not (of_allocations and state.registrations):
        return
    for _, _, old, new in of_allocations:
        for instance in tuple(state.instances_of_allocation[old.id] if old else ()):
            if not new or not new.is_live:
                tx.delete(state.registrations, instance.id)
            elif new.silent_since and instance.health != "unknown":
                tx.put(state.registrations, replace(instance, health="unknown"))
