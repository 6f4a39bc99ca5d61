"""Adds the tasks and ports that `connect` blocks imply. Doing it again changes nothing."""

import hashlib
from collections.abc import Iterator

from msgspec.structs import replace

from steppe.model import proxies
from steppe.model.connect import Expose, ExposePath, SidecarTask
from steppe.model.identity import DEFAULT_IDENTITY_BLOCK
from steppe.model.integrations import WorkloadIdentity
from steppe.model.job import Job, TaskGroup
from steppe.model.resources import LogConfig, NetworkResource, Port, Resources
from steppe.model.service import Service, ServiceCheck
from steppe.model.task import Lifecycle, Task
from steppe.model.time import SECOND

_AS_OUTSIDE = -1  # as a port's `to`: the same number as on the host
_GRPC_HEALTH = "/grpc.health.v1.Health/Check"


def with_proxies(job: Job) -> Job:
    """Adds the proxies. The job need not be valid yet: what is added is validated with the rest."""
    return replace(job, task_groups=tuple(map(_group, job.task_groups)))


def _group(group: TaskGroup) -> TaskGroup:
    if not (group.services and any(service.connect for service in group.services)):
        return group
    group = _with_ports(group)
    return replace(group, tasks=_tasks(group))


def _with_ports(group: TaskGroup) -> TaskGroup:
    declared = {port.label: port for network in group.networks for port in network.ports}
    labels = [label for service in group.services for label in _implied_ports(service, group)]
    added = [Port(label=it, to=_AS_OUTSIDE) for it in dict.fromkeys(labels) if it not in declared]
    services = tuple(_service(service, declared) for service in group.services)
    if not added:
        return replace(group, services=services)
    network, *others = group.networks or [NetworkResource()]
    network = replace(network, dynamic_ports=(*network.dynamic_ports, *added))
    return replace(group, services=services, networks=(network, *others))


def _implied_ports(service: Service, group: TaskGroup) -> Iterator[str]:
    if not (service.connect and (kind := proxies.proxy_kind(service))):
        return
    if sidecar := service.connect.sidecar_service:
        if not sidecar.port:
            yield proxies.proxy_name(service)
        unplaced = (check for check in service.checks if check.expose and not check.port_label)
        yield from (_check_port(service, check) for check in unplaced)
    elif kind == "mesh":
        yield proxies.lan_port_label(service)
    elif kind == "terminating" and not service.port_label:
        yield proxies.proxy_name(service)
    if proxies.in_host_mode(group) and service.provider == "consul":
        yield proxies.admin_port_label(service)


def _service(service: Service, ports: dict[str, Port]) -> Service:
    if proxies.proxy_kind(service) == "terminating" and not service.port_label:
        return replace(service, port_label=proxies.proxy_name(service))
    if any(check.expose for check in service.checks):
        return _with_exposed_checks(service, ports)
    return service


def _with_exposed_checks(service: Service, ports: dict[str, Port]) -> Service:
    if not (service.connect and (sidecar := service.connect.sidecar_service)):
        return service
    checks = tuple(
        replace(check, port_label=_check_port(service, check)) if check.expose else check
        for check in service.checks
    )
    proxy = service.connect.proxy
    written = proxy.expose.paths if proxy.expose else ()
    paths = {(path.path, path.listener_port): path for path in written}
    for check in checks:
        if check.expose:
            path = _exposed(check, _fixed_port(service.port_label, ports))
            paths.setdefault((path.path, path.listener_port), path)
    sidecar = replace(sidecar, proxy=replace(proxy, expose=Expose(paths=tuple(paths.values()))))
    connect = replace(service.connect, sidecar_service=sidecar)
    return replace(service, checks=checks, connect=connect)


def _check_port(service: Service, check: ServiceCheck) -> str:
    digest = hashlib.sha256(f"{check.name} {check.type} {check.path}".encode()).hexdigest()
    return check.port_label or f"svc_{service.name}_ck_{digest[:6]}"


def _exposed(check: ServiceCheck, local_port: int) -> ExposePath:
    is_grpc = check.type.lower() == "grpc"
    path = _GRPC_HEALTH if is_grpc else "/" + check.path.partition("?")[0].removeprefix("/")
    return ExposePath(
        path=path,
        protocol="http2" if is_grpc else "",
        local_path_port=local_port,
        listener_port=check.port_label,
    )


def _fixed_port(label: str, ports: dict[str, Port]) -> int:
    """The port's number inside the allocation, or zero if only the node will know it."""
    if port := ports.get(label):
        return port.to if port.to > 0 else port.value
    return int(label) if label.isascii() and label.isdigit() and len(label) <= 5 else 0


def _tasks(group: TaskGroup) -> tuple[Task, ...]:
    tasks = _with_native_kinds(group)
    places = {task.kind: place for place, task in enumerate(tasks)}
    for service in group.services:
        if not (service.connect and proxies.proxy_kind(service)):
            continue
        place = places.setdefault(proxies.task_kind(service), len(tasks))
        if place == len(tasks):
            tasks.append(_proxy_task(service, group))
        if changes := service.connect.sidecar_task:
            tasks[place] = _changed(tasks[place], changes)
    return tuple(tasks)


def _with_native_kinds(group: TaskGroup) -> list[Task]:
    only = group.tasks[0].name if len(group.tasks) == 1 else ""
    kinds = {
        service.task_name or only: f"{proxies.NATIVE_KIND}:{service.name}"
        for service in group.services
        if service.connect and service.connect.native
    }
    return [replace(task, kind=kinds.get(task.name, task.kind)) for task in group.tasks]


def _proxy_task(service: Service, group: TaskGroup) -> Task:
    is_sidecar = proxies.proxy_kind(service) == "proxy"
    return Task(
        name=proxies.proxy_name(service),
        kind=proxies.task_kind(service),
        driver="docker",
        config=proxies.standard_config(service, group),
        resources=Resources(cpu=250, memory_mb=128),
        lifecycle=Lifecycle(hook="prestart", sidecar=True) if is_sidecar else None,
        restart_policy=group.restart_policy,
        shutdown_delay=5 * SECOND,
        log_config=LogConfig(max_files=2, max_file_size_mb=2),
        identity=DEFAULT_IDENTITY_BLOCK,
    )


def _changed(task: Task, changes: SidecarTask) -> Task:
    driver = changes.driver or task.driver
    identities = {identity.name or "default": identity for identity in changes.identities}
    own = identities.pop("default", None)
    return replace(
        task,
        name=changes.name or task.name,
        driver=driver,
        config=(task.config if driver == task.driver else {}) | changes.config,
        user=changes.user or task.user,
        env=task.env | changes.env,
        meta=task.meta | changes.meta,
        resources=changes.resources,
        kill_signal=changes.kill_signal or task.kill_signal,
        kill_timeout=changes.kill_timeout,
        shutdown_delay=changes.shutdown_delay,
        log_config=changes.log_config,
        volume_mounts=changes.volume_mounts or task.volume_mounts,
        identity=_as_default(own) if own else task.identity,
        identities=tuple(identities.values()) or task.identities,
    )


def _as_default(identity: WorkloadIdentity) -> WorkloadIdentity:
    audience = identity.audience or DEFAULT_IDENTITY_BLOCK.audience
    return replace(identity, name=DEFAULT_IDENTITY_BLOCK.name, audience=audience)
