"""Rules for a group's networks and ports, including those in its tasks' resources."""

import re
from collections.abc import Iterator

from steppe.hcl.errors import quoted
from steppe.jobspec.rules.checks import (
    Problems,
    StricterProblem,
    between,
    plain_name,
    unique,
    within,
)
from steppe.model.job import TaskGroup
from steppe.model.resources import NetworkResource, Port

HIGHEST_PORT = 65535

_HOSTNAME = re.compile(r"[\w.-]{1,253}")


def check_networks(group: TaskGroup) -> Problems:
    yield from unique("port", port_labels(group.networks))
    for task in group.tasks:
        labels = port_labels(task.resources.networks)
        yield from within("task", task.name, unique("port", labels))
    holders: dict[tuple[str, int], Port] = {}
    for network in _networks(group):
        yield from within("network", None, _network(network))
        for port in network.reserved_ports:
            holder = holders.setdefault((port.host_network, port.value), port)
            if holder is not port and not port.ignore_collision:
                both = f"{quoted(holder.label)} and {quoted(port.label)}"
                yield f"static port {port.value} is asked for by both {both}"


def port_labels(networks: tuple[NetworkResource, ...]) -> list[str]:
    return [port.label for network in networks for port in network.ports]


def _networks(group: TaskGroup) -> Iterator[NetworkResource]:
    yield from group.networks
    for task in group.tasks:
        yield from task.resources.networks


def _network(network: NetworkResource) -> Problems:
    mode = network.mode or "host"
    if mode not in ("host", "bridge", "none") and not mode.startswith("cni/"):
        yield StricterProblem(
            f'mode must be "host", "bridge", "none" or "cni/NAME", not {quoted(mode)}'
        )
    if (name := network.hostname) and "${" not in name and not _HOSTNAME.fullmatch(name):
        yield f"hostname {quoted(name)} is not a valid DNS name"
    for port in network.ports:
        yield from within("port", port.label, _port(port, mode))
    for key, value in network.cni.args.items() if network.cni else ():
        if ";" in key + value:
            yield f"cni argument {quoted(key)} must not hold a semicolon"


def _port(port: Port, mode: str) -> Problems:
    yield from plain_name("its label", port.label)
    yield from between(0, HIGHEST_PORT, static=port.value)
    yield from between(-1, HIGHEST_PORT, to=port.to)
    if port.ignore_collision and mode != "host":
        yield 'ignore_collision needs network mode "host"'
