"""Checks before the commit that a plan's placements still fit, since the state may have changed."""

from steppe.model.allocated import AllocatedResources
from steppe.model.node import Node
from steppe.scheduler.plan import Plan
from steppe.scheduler.ports import reserved_ports
from steppe.scheduler.resources import usable_cores
from steppe.state.steps import Steps, slices
from steppe.state.tables import State
from steppe.state.usage import NodeUsage


def fits(state: State, plan: Plan) -> Steps[bool]:
    usages: dict[str, NodeUsage] = {}

    def usage_of(node_id: str) -> NodeUsage:
        return usages.get(node_id) or usages.setdefault(node_id, state.usage[node_id].copy())

    for part in slices(plan.changed):
        for each in part:
            stored = state.allocations.get(each.id)
            if stored and stored.is_live and not each.is_live:
                usage_of(each.node_id).add(stored.allocated_resources, -1)
        yield
    for part in slices(each for each in plan.placed if each.is_live):
        for each in part:
            node, usage = state.nodes.get(each.node_id), usage_of(each.node_id)
            if not (node and node.takes_work and has_room(node, usage, each.allocated_resources)):
                return False
            usage.add(each.allocated_resources)
        yield
    return True


def has_room(node: Node, usage: NodeUsage, share: AllocatedResources) -> bool:
    return (
        not share.shared.volumes  # others may have taken them anywhere: it is planned again
        and usage.devices.keys().isdisjoint(share.devices)
        and usage.cpu + share.peak_cpu <= node.usable_cpu
        and usage.memory_mb + share.peak_memory_mb <= node.usable_memory_mb
        and usage.disk_mb + share.shared.disk_mb <= node.usable_disk_mb
        and all(core not in usage.cores and core in usable_cores(node) for core in share.cores)
        and not any(
            (port.host_ip, port.value) in usage.ports
            or port.value in reserved_ports(node, port.host_ip)
            for port in share.shared.ports
            if not port.ignore_collision
        )
    )
