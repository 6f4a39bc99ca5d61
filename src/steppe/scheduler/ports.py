"""Checks and assigns a group's static and dynamic ports on a node."""

from collections.abc import Container, Iterator, Sequence
from itertools import chain, islice
from random import Random
from typing import NamedTuple

from steppe.model.allocated import AllocatedPort
from steppe.model.job import TaskGroup
from steppe.model.node import Node
from steppe.model.ranges import parse_ranges
from steppe.model.resources import Port
from steppe.scheduler.constraints import reader
from steppe.state.usage import NodeUsage

_SAME_AS_HOST = -1  # as a port's `to`


class WantedPort(NamedTuple):
    port: Port
    static: bool
    task: str


def wanted_ports(group: TaskGroup) -> list[WantedPort]:
    """The group's ports, static ones first so that no dynamic one takes their number."""
    networks = [
        *((network, "") for network in group.networks),
        *((network, task.name) for task in group.tasks for network in task.resources.networks),
    ]
    return [
        *(WantedPort(port, True, task) for each, task in networks for port in each.reserved_ports),
        *(WantedPort(port, False, task) for each, task in networks for port in each.dynamic_ports),
    ]


def address_of(node: Node, port: Port) -> str:
    """The node's address on the port's host network, or "" if it has none."""
    alias = reader(port.host_network or "default")(node)
    for network in node.node_resources.node_networks:
        for each in network.addresses:
            if each.alias == alias:
                return each.address
    return ""


def reserved_ports(node: Node, address: str) -> frozenset[int]:
    """The ports reserved on the whole node, and on any host network with this address."""
    lists = [node.reserved_resources.networks.reserved_host_ports]
    for network in node.node_resources.node_networks:
        lists += [each.reserved_ports for each in network.addresses if each.address == address]
    return parse_ranges(",".join(lists))


def port_shortage(node: Node, usage: NodeUsage, wanted: Sequence[WantedPort]) -> str | None:
    """Why the ports cannot be assigned on the node, or None if they can."""
    static: set[tuple[str, int]] = set()
    dynamic: dict[str, int] = {}
    for port, is_static, _ in wanted:
        address = address_of(node, port)
        if not is_static:
            dynamic[address] = dynamic.get(address, 0) + 1
            continue
        taken = (address, port.value) in usage.ports or port.value in reserved_ports(node, address)
        if taken and not port.ignore_collision:
            return f"network: reserved port collision {port.label}={port.value}"
        static.add((address, port.value))
    unheld = len(_dynamic_range(node)) - len(usage.ports) - len(static)
    for address, needed in dynamic.items():
        if needed > unheld - len(reserved_ports(node, address)):
            free = _free(node, usage, address, static, start=0)
            if len(list(islice(free, needed))) < needed:
                return "network: dynamic port selection failed"
    return None


def assign_ports(
    node: Node, usage: NodeUsage, wanted: Sequence[WantedPort], rng: Random
) -> tuple[AllocatedPort, ...]:
    """Choose a number for each port. The node must have no `port_shortage`."""
    assigned = []
    own: set[tuple[str, int]] = set()
    for port, static, task in wanted:
        address, value = address_of(node, port), port.value
        if not static:
            start = rng.randrange(len(_dynamic_range(node)))
            value = next(_free(node, usage, address, own, start))
        own.add((address, value))
        assigned.append(
            AllocatedPort(
                label=port.label,
                value=value,
                host_ip=address,
                to=value if port.to == _SAME_AS_HOST else port.to,
                static=static,
                ignore_collision=static and port.ignore_collision,
                task=task,
            )
        )
    return tuple(assigned)


def _dynamic_range(node: Node) -> range:
    return range(node.node_resources.min_dynamic_port, node.node_resources.max_dynamic_port + 1)


def _free(
    node: Node, usage: NodeUsage, address: str, own: Container[tuple[str, int]], start: int
) -> Iterator[int]:
    numbers, reserved = _dynamic_range(node), reserved_ports(node, address)
    for number in chain(numbers[start:], numbers[:start]):
        if not (number in reserved or (address, number) in usage.ports or (address, number) in own):
            yield number
