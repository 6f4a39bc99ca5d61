"""Where a service is reached, and where its checks are sent: the address modes."""

from typing import NamedTuple

from steppe.client.policy.records import AllocState, DesiredAlloc
from steppe.client.policy.resolved_services import ResolvedService
from steppe.model.errors import Invalid
from steppe.model.service import ServiceCheck
from steppe.model.task import Task

_PRIVATE_DOCKER_NETWORKS = ("", "default", "bridge")
_HIGHEST_PORT = 65535


class Endpoint(NamedTuple):
    address: str
    port: int


def of_service(
    desired: DesiredAlloc, state: AllocState, resolved: ResolvedService, node_address: str
) -> Endpoint:
    """Raises Invalid if there is none."""
    service, mode = resolved.service, resolved.service.address_mode
    if mode == "auto":
        mode = "driver" if not service.address and _is_routed(state, resolved.task) else "host"
    endpoint = _endpoint(desired, state, resolved.task, mode, service.port_label, node_address)
    return endpoint._replace(address=service.address or endpoint.address)


def of_check(
    desired: DesiredAlloc,
    state: AllocState,
    resolved: ResolvedService,
    check: ServiceCheck,
    node_address: str,
) -> Endpoint:
    """A check inherits its service's port and `address`, but not its address mode."""
    mode, label = check.address_mode or "host", check.port_label or resolved.service.port_label
    endpoint = _endpoint(desired, state, resolved.task, mode, label, node_address)
    if resolved.service.address and not check.address_mode:
        return endpoint._replace(address=resolved.service.address)
    return endpoint


def _is_routed(state: AllocState, task: Task | None) -> bool:
    """Whether it is a container on a network that was chosen so that others can reach it."""
    if not task or not state.tasks[task.name].address:
        return False
    is_private = task.config.get("network_mode", "") in _PRIVATE_DOCKER_NETWORKS
    return not is_private or bool(task.config.get("advertise_ipv6_address"))


def _endpoint(
    desired: DesiredAlloc,
    state: AllocState,
    task: Task | None,
    mode: str,
    label: str,
    node_address: str,
) -> Endpoint:
    ports = desired.allocation.allocated_resources.shared.ports
    owners = ("", task.name if task else "")
    port = next((each for each in ports if each.label == label and each.task in owners), None)
    if mode == "host":
        if port:
            return Endpoint(port.host_ip, port.value)
        return Endpoint(node_address, port_number(label))
    address = _inner_address(state, task, mode)
    if not port:
        return Endpoint(address, port_number(label))
    return Endpoint(address, port.to if port.to > 0 else _mapped(task, label) or port.value)


def _inner_address(state: AllocState, task: Task | None, mode: str) -> str:
    if mode == "driver":
        if task and (address := state.tasks[task.name].address):
            return address
        raise Invalid('address_mode "driver" needs a task with an address of its own: use "host"')
    if not (state.network and state.network.address):
        raise Invalid(f'address_mode "{mode}" needs a group network in bridge or CNI mode')
    if mode == "alloc":
        return state.network.address
    if not state.network.address_ipv6:
        raise Invalid('address_mode "alloc_ipv6" needs a group network with IPv6: use "alloc"')
    return state.network.address_ipv6


def _mapped(task: Task | None, label: str) -> int:
    """The port that Docker's older `port_map` gives. That is a map, or a list of blocks."""
    written = task.config.get("port_map") if task else None
    for block in written if isinstance(written, list | tuple) else [written]:
        if isinstance(block, dict) and label in block:
            return port_number(str(block[label]))
    return 0


def port_number(label: str) -> int:
    if not label:
        return 0
    if label.isascii() and label.isdigit() and len(label) <= 5 and int(label) <= _HIGHEST_PORT:
        return int(label)
    raise Invalid(f'port "{label}" is neither a label in the network block nor a port number')
