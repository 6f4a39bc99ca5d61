"""Whether a node can take work, and how much of it is given out."""

from typing import Literal, TypeAlias, get_args

from steppe.model.node import DISK_PROBLEM, Node
from steppe.model.record import Record
from steppe.state.tables import State
from steppe.state.usage import NodeUsage

Health: TypeAlias = Literal["down", "disconnected", "full", "draining", "ineligible", "ready"]

_WORST_FIRST: tuple[Health, ...] = get_args(Health)
_FULL = 0.9  # of its CPU, memory or disk


class NodeHealth(Record, frozen=True, kw_only=True):
    id: str
    name: str
    http_addr: str
    datacenter: str
    node_pool: str
    node_class: str
    drivers: tuple[str, ...]  # the healthy ones
    health: Health
    severity: int  # from 0, for the worst
    cause: str
    takes_work: bool
    allocations: int  # the live ones
    cpu: int  # what allocations may have, in MHz
    allocated_cpu: int
    memory_mb: int
    allocated_memory_mb: int
    disk_mb: int
    allocated_disk_mb: int


def assess(state: State, node: Node) -> NodeHealth:
    usage = state.usage[node.id]
    health, cause = _verdict(node, usage)
    return NodeHealth(
        id=node.id,
        name=node.name,
        http_addr=node.http_addr,
        datacenter=node.datacenter,
        node_pool=node.node_pool,
        node_class=node.node_class,
        drivers=tuple(name for name, each in node.drivers.items() if each.healthy),
        health=health,
        severity=_WORST_FIRST.index(health),
        cause=cause,
        takes_work=node.takes_work,
        allocations=usage.allocations,
        cpu=node.usable_cpu,
        allocated_cpu=usage.cpu,
        memory_mb=node.usable_memory_mb,
        allocated_memory_mb=usage.memory_mb,
        disk_mb=node.usable_disk_mb,
        allocated_disk_mb=usage.disk_mb,
    )


def _verdict(node: Node, usage: NodeUsage) -> tuple[Health, str]:
    if node.status != "ready":
        silent: Health = "disconnected" if node.status == "disconnected" else "down"
        return silent, "The servers do not hear from it."
    if problem := node.attributes.get(DISK_PROBLEM):
        return "full", f"It takes no new work: {problem}."
    if node.drain:
        return "draining", "Its allocations are moving to other nodes."
    if not node.takes_work:
        return "ineligible", "It takes no new work."
    share, resource = max(
        (usage.cpu / max(node.usable_cpu, 1), "CPU"),
        (usage.memory_mb / max(node.usable_memory_mb, 1), "memory"),
        (usage.disk_mb / max(node.usable_disk_mb, 1), "disk"),
    )
    if share >= _FULL:
        return "full", f"Allocations have reserved {share:.0%} of its {resource}."
    return "ready", ""
