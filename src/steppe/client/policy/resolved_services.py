"""The services that an allocation offers, with their `${...}` references filled in."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from steppe.client.policy.environment import interpolate
from steppe.client.policy.records import DesiredAlloc
from steppe.consul.entries import TASK_PREFIX, check_id, sidecar_check_id
from steppe.model.proxies import is_built_in
from steppe.model.service import Service, ServiceCheck
from steppe.model.task import Task
from steppe.model.time import SECOND

Registry: TypeAlias = Literal["built-in", "consul"]
_Fill: TypeAlias = Callable[[str], str]

_SIDECAR_CHECK = ServiceCheck(name="Connect Sidecar Listening", type="tcp", interval=10 * SECOND)
_OF_CHECKS = (
    *("name", "notes", "port_label", "initial_status", "tls_server_name", "grpc_service"),
    *("protocol", "path", "method", "header", "body", "command", "args"),
)


class ResolvedService(NamedTuple):
    id: str  # Nomad's. It leaves the tags out, so that an update or a promotion keeps it
    task: Task | None  # None for a service of the group
    service: Service  # its tags and meta are those to show now
    checks: Mapping[str, ServiceCheck]  # by ID
    in_consul: bool = False  # or else in Steppe's own discovery
    variables: Mapping[str, str] = {}  # for its `connect` block, which is not filled in


def registry_of(
    service: Service, attributes: Mapping[str, str], *, may_use_consul: bool
) -> Registry | None:
    """Who serves the service on a node with these attributes."""
    if is_built_in(service, attributes):
        return "built-in"
    return "consul" if may_use_consul else None


def resolved_services(
    desired: DesiredAlloc,
    variables: Callable[[Task | None], Mapping[str, str]],
    registry: Callable[[Service], Registry | None],
) -> tuple[ResolvedService, ...]:
    """`variables` gives what the services of a task, or of the group, may refer to."""
    found = {}
    for task in (None, *desired.group.tasks):
        if not (services := [each for each in (task or desired.group).services if registry(each)]):
            continue
        known = variables(task)
        fill = partial(interpolate, variables=known)
        owner = task.name if task else f"group-{desired.group.name}"
        for written in services:
            service = _filled(written, fill, is_canary=desired.allocation.is_canary)
            key = (
                f"{TASK_PREFIX}{desired.allocation.id}-{owner}-{service.name}-{service.port_label}"
            )
            in_consul = registry(written) == "consul"
            identify = check_id if in_consul else _own_check_id
            checks = {identify(key, check): check for check in service.checks}
            if in_consul:
                checks |= _of_sidecar(key, service)
            found[key] = ResolvedService(key, task, service, checks, in_consul, known)
    return tuple(found.values())


def _of_sidecar(service_id: str, service: Service) -> dict[str, ServiceCheck]:
    """The mesh sends nothing until Consul finds the sidecar listening, so health waits for that."""
    sidecar = service.connect and service.connect.sidecar_service
    if not sidecar or sidecar.disable_default_tcp_check:
        return {}
    check = replace(_SIDECAR_CHECK, on_update=service.on_update)
    return {sidecar_check_id(service_id, 2): check}


def _filled(service: Service, fill: _Fill, *, is_canary: bool) -> Service:
    return replace(
        service,
        name=fill(service.name),
        port_label=fill(service.port_label),
        address=fill(service.address),
        tags=_throughout((is_canary and service.canary_tags) or service.tags, fill),
        meta=_throughout((is_canary and service.canary_meta) or service.meta, fill),
        tagged_addresses=_throughout(service.tagged_addresses, fill),
        checks=tuple(_filled_check(check, fill) for check in service.checks),
    )


def _filled_check(check: ServiceCheck, fill: _Fill) -> ServiceCheck:
    return replace(check, **{name: _throughout(getattr(check, name), fill) for name in _OF_CHECKS})


def _throughout(value: Any, fill: _Fill) -> Any:
    """Every text in it, keys included."""
    match value:
        case str():
            return fill(value)
        case tuple():
            return tuple(_throughout(each, fill) for each in value)
        case dict():
            return {fill(key): _throughout(each, fill) for key, each in value.items()}
    return value


def _own_check_id(service_id: str, check: ServiceCheck) -> str:
    """A check that has changed is another check: what the old one found says nothing of it."""
    definition = msgspec.json.encode((service_id, check), order="sorted")
    return hashlib.sha256(definition).hexdigest()[:32]
