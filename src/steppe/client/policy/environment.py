"""A task's environment, and the `${...}` references that only a node can fill in."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from steppe.client.policy.records import DesiredAlloc
from steppe.drivers.driver import TaskDirectories
from steppe.model import proxies
from steppe.model.allocated import AllocatedPort
from steppe.model.errors import Invalid
from steppe.model.ids import short
from steppe.model.network import NetworkStatus
from steppe.model.node import Fingerprint
from steppe.model.service import Service
from steppe.model.task import Task

DEFAULT_DENYLIST = (
    "AWS_ACCESS_KEY_ID,AWS_SECRET_ACCESS_KEY,AWS_SESSION_TOKEN,CONSUL_HTTP_AUTH,"
    "CONSUL_HTTP_TOKEN,CONSUL_HTTP_TOKEN_FILE,CONSUL_LICENSE,CONSUL_TOKEN,"
    "GOOGLE_APPLICATION_CREDENTIALS,NOMAD_LICENSE,NOMAD_TOKEN,VAULT_LICENSE,VAULT_TOKEN"
)

_PUBLIC = re.compile(
    r"PATH|LD_LIBRARY_PATH|JAVA_HOME|HOME|USER|LOGNAME|SHELL|TERM|TMPDIR|TZ|LANG|LANGUAGE|LC_\w+"
    r"|SSL_CERT_FILE|SSL_CERT_DIR"
)
_PROXY = re.compile("(?:http|https|all|no)_proxy", re.IGNORECASE)
_NAME = r'\s*(?P<name>[\w.-]+)(?:\["(?P<key>[^"$]*)"\])?\s*'
_REFERENCE = re.compile(rf"\$\{{{_NAME}\}}")
_REFERENCE_OR_ESCAPE = re.compile(rf"\$\$\{{|%%\{{|{_REFERENCE.pattern}")
_UNUSABLE_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.]")
_IMPOSSIBLE_IN_A_NAME = re.compile(r"[=\0]")
_FIRST_ADMIN_PORT = 19000
_FIRST_READY_PORT = 19100


class EnvoyAddresses(NamedTuple):
    admin: str
    ready: str


def public_environment(env: Mapping[str, str], allowed: Collection[str]) -> dict[str, str]:
    """The part of the agent's environment that every job may see. The rest may hold secrets."""

    def is_public(name: str, value: str) -> bool:
        if _PROXY.fullmatch(name):
            return "@" not in value  # no password
        return bool(_PUBLIC.fullmatch(name))

    return {name: value for name, value in env.items() if name in allowed or is_public(name, value)}


def node_variables(node: Fingerprint, region: str) -> dict[str, str]:
    return {
        "node.unique.id": node.id,
        "node.unique.name": node.name,
        "node.region": region,
        "node.datacenter": node.datacenter,
        "node.class": node.node_class,
        "node.pool": node.node_pool,
        **{f"attr.{key}": value for key, value in node.attributes.items()},
        **{f"meta.{key}": value for key, value in node.meta.items()},
    }


def group_environment(desired: DesiredAlloc, outer: Mapping[str, str]) -> dict[str, str]:
    """The variables that a group's own blocks can use: all that do not depend on a task."""
    env = _cleaned(_identity(desired, outer) | dict(_ports(desired, "")))
    env |= _meta(_group_meta(desired), {**outer, **env})
    return env | _upstreams(desired, {**outer, **env})


def network_environment(
    ports: Iterable[AllocatedPort], network: NetworkStatus | None
) -> dict[str, str]:
    """The variables that give each port's address within the group's own network."""
    if not (network and network.address):
        return {}
    env = {}
    for port in ports:
        env[f"NOMAD_ALLOC_INTERFACE_{port.label}"] = network.interface_name
        env[f"NOMAD_ALLOC_IP_{port.label}"] = network.address
        env[f"NOMAD_ALLOC_ADDR_{port.label}"] = host_and_port(network.address, _inner(port))
        if network.address_ipv6:
            env[f"NOMAD_ALLOC_IPV6_{port.label}"] = network.address_ipv6
    return _cleaned(env)


def task_environment(
    desired: DesiredAlloc,
    task: Task,
    directories: TaskDirectories,
    outer: Mapping[str, str],
    loopback: str = "127.0.0.1",
) -> dict[str, str]:
    """`outer` holds the node's variables and the agent's environment."""
    env = _cleaned(
        _identity(desired, outer)
        | _limits(desired, task)
        | dict(_ports(desired, task.name))
        | {
            "NOMAD_TASK_NAME": task.name,
            "NOMAD_ALLOC_DIR": str(directories.shared),
            "NOMAD_TASK_DIR": str(directories.local),
            "NOMAD_SECRETS_DIR": str(directories.secrets),
        }
    )
    env |= _meta(_group_meta(desired) | task.meta, {**outer, **env})
    if any(service.connect for service in desired.group.services):
        of_group = {**outer, **group_environment(desired, outer)}
        env |= _upstreams(desired, of_group, loopback) | _envoy(desired, task, of_group)
    known = {**outer, **env}
    return env | {
        _IMPOSSIBLE_IN_A_NAME.sub("_", name): interpolate(value, known)
        for name, value in task.env.items()
    }


def envoy_addresses(desired: DesiredAlloc, service: Service) -> EnvoyAddresses:
    """The addresses of the service's proxy. No call from the mesh is passed on to 127.0.0.2."""
    for port in desired.allocation.allocated_resources.shared.ports:
        if port.label == proxies.admin_port_label(service):
            return EnvoyAddresses(f"127.0.0.2:{port.value}", f"127.0.0.3:{port.value}")
    place = [task.kind for task in desired.group.tasks].index(proxies.task_kind(service))
    return EnvoyAddresses(
        f"127.0.0.2:{_FIRST_ADMIN_PORT + place}", f"127.0.0.1:{_FIRST_READY_PORT + place}"
    )


def interpolate(text: str, variables: Mapping[str, str]) -> str:
    """Fill in `${...}` references. An unknown one stays as it is written."""

    def replacement(match: re.Match[str]) -> str:
        value = _look_up(match, variables)
        return match[0] if value is None else value

    return _REFERENCE.sub(replacement, text)


def interpolate_all(value: Any, variables: Mapping[str, str]) -> Any:
    """The same, for every string in nested lists and maps."""
    return _each_text(value, lambda text: interpolate(text, variables))


def interpolate_config(config: dict[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    """A driver's settings are stricter: a reference to nothing is Invalid, and `$${` escapes."""

    def replacement(match: re.Match[str]) -> str:
        if not match["name"]:
            return match[0][1:]
        if (value := _look_up(match, variables)) is not None:
            return value
        import difflib

        close = difflib.get_close_matches(match["name"], sorted(variables), n=1, cutoff=0.8)
        remedy = (
            f'Did you mean "{close[0]}"?' if close else f"Write $${match[0]} for a shell's own."
        )
        raise Invalid(f"the task's config refers to {match[0]}, which is not set. {remedy}")

    def fill(text: str) -> str:
        return _REFERENCE_OR_ESCAPE.sub(replacement, text)

    return {key: _each_text(value, fill) for key, value in config.items()}


def check_secret_references(value: Any, secrets: Mapping[str, str]) -> None:
    """Left as it is written, a misspelt reference would become the task's password."""

    def check(text: str) -> str:
        for match in _REFERENCE.finditer(text):
            if match["name"].startswith("secret.") and _look_up(match, secrets) is None:
                raise Invalid(f"the task refers to {match[0]}, which none of its secrets has")
        return text

    _each_text(value, check)


def referred_to(value: Any, variables: Mapping[str, str]) -> dict[str, str]:
    """Those of the variables that `interpolate_all` would use."""
    used = {}

    def note(text: str) -> str:
        for match in _REFERENCE.finditer(text):
            if (name := _name_in(match, variables)) in variables:
                used[name] = variables[name]
        return text

    _each_text(value, note)
    return used


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    match value:
        case str():
            return change(value)
        case list() | tuple():
            return [_each_text(each, change) for each in value]
        case dict():
            return {change(key): _each_text(each, change) for key, each in value.items()}
    return value


def _look_up(match: re.Match[str], variables: Mapping[str, str]) -> str | None:
    return variables.get(_name_in(match, variables))


def _name_in(match: re.Match[str], variables: Mapping[str, str]) -> str:
    name, key = match["name"], match["key"]
    if key is not None:
        name = key if name == "env" else f"{name}.{key}"
    return name if name in variables else _UNUSABLE_IN_A_NAME.sub("_", name)


def _cleaned(env: Mapping[str, str]) -> dict[str, str]:
    return {_UNUSABLE_IN_A_NAME.sub("_", name): value for name, value in env.items()}


def _group_meta(desired: DesiredAlloc) -> dict[str, str]:
    """An optional key that a dispatch left out is empty."""
    rules = desired.job.parameterized_job
    optional = dict.fromkeys(rules.meta_optional if rules else (), "")
    return optional | desired.job.meta | desired.group.meta


def _meta(meta: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    env: dict[str, str] = {}
    for key, value in meta.items():
        key, value = interpolate(key, known), interpolate(value, known)
        env |= _cleaned({f"NOMAD_META_{key.upper()}": value, f"NOMAD_META_{key}": value})
    return env


def _upstreams(
    desired: DesiredAlloc, known: Mapping[str, str], loopback: str = "127.0.0.1"
) -> dict[str, str]:
    env = {}
    for service in desired.group.services:
        for upstream in service.connect.proxy.upstreams if service.connect else ():
            if port := upstream.local_bind_port:
                name = interpolate(upstream.destination_name, known)
                ip = interpolate(upstream.local_bind_address, known) or loopback
                env[f"NOMAD_UPSTREAM_IP_{name}"] = ip
                env[f"NOMAD_UPSTREAM_PORT_{name}"] = str(port)
                env[f"NOMAD_UPSTREAM_ADDR_{name}"] = host_and_port(ip, port)
    return _also_as_written(env)


def _envoy(desired: DesiredAlloc, task: Task, known: Mapping[str, str]) -> dict[str, str]:
    service = proxies.proxied_by(task, desired.group)
    if not (service and service.provider == "consul"):
        return {}
    name, (admin, ready) = interpolate(service.name, known), envoy_addresses(desired, service)
    return _also_as_written(
        {f"NOMAD_ENVOY_ADMIN_ADDR_{name}": admin, f"NOMAD_ENVOY_READY_ADDR_{name}": ready}
    )


def _also_as_written(env: Mapping[str, str]) -> dict[str, str]:
    usable = {name: value for name, value in env.items() if not _IMPOSSIBLE_IN_A_NAME.search(name)}
    return usable | _cleaned(env)


def _identity(desired: DesiredAlloc, outer: Mapping[str, str]) -> dict[str, str]:
    allocation, job = desired.allocation, desired.job
    parent = {"NOMAD_JOB_PARENT_ID": job.parent_id} if job.parent_id else {}
    return parent | {
        "NOMAD_ALLOC_ID": allocation.id,
        "NOMAD_SHORT_ALLOC_ID": short(allocation.id),
        "NOMAD_ALLOC_NAME": allocation.name,
        "NOMAD_ALLOC_INDEX": str(allocation.index),
        "NOMAD_GROUP_NAME": allocation.task_group,
        "NOMAD_JOB_ID": job.id,
        "NOMAD_JOB_NAME": job.name,
        "NOMAD_NAMESPACE": job.namespace,
        "NOMAD_DC": outer["node.datacenter"],
        "NOMAD_REGION": outer["node.region"],
    }


def _limits(desired: DesiredAlloc, task: Task) -> dict[str, str]:
    share = desired.allocation.allocated_resources.tasks[task.name]
    limits = {
        "NOMAD_CPU_LIMIT": share.cpu.cpu_shares,
        "NOMAD_CPU_CORES": ",".join(map(str, share.cpu.reserved_cores)),
        "NOMAD_MEMORY_LIMIT": share.memory.memory_mb,
        "NOMAD_MEMORY_MAX_LIMIT": share.memory.memory_max_mb,
    }
    return {name: str(limit) for name, limit in limits.items() if limit}


def _inner(port: AllocatedPort) -> int:
    return port.to if port.to > 0 else port.value


def host_and_port(ip: str, port: int) -> str:
    return f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"


def _ports(desired: DesiredAlloc, task: str) -> Iterator[tuple[str, str]]:
    for port in desired.allocation.allocated_resources.shared.ports:
        address, inner = host_and_port(port.host_ip, port.value), str(_inner(port))
        values = {"IP": port.host_ip, "PORT": inner, "ADDR": address}
        if port.task in ("", task):
            label = port.label
            values |= {"HOST_IP": port.host_ip, "HOST_PORT": str(port.value), "HOST_ADDR": address}
            values |= {"ALLOC_PORT": inner}
        else:
            label = f"{port.task}_{port.label}"
        yield from ((f"NOMAD_{kind}_{label}", value) for kind, value in values.items())
