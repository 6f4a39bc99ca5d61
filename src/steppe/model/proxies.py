"""Injected Envoy tasks (sidecars and gateways): their names, default config and driver."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from steppe.model.job import TaskGroup
from steppe.model.service import Service
from steppe.model.task import Task

ProxyKind: TypeAlias = Literal["proxy", "ingress", "terminating", "mesh"]

BOOTSTRAP_FILE = "envoy_bootstrap.json"
NATIVE_KIND = "connect-native"
# The attribute of a node that serves jobs written for Consul with its own catalog and mesh.
SERVES_CONSUL_JOBS = "steppe.serves_consul_jobs"


def proxy_kind(service: Service) -> ProxyKind | None:
    connect = service.connect
    if connect and connect.sidecar_service:
        return "proxy"
    if not (connect and (gateway := connect.gateway)):
        return None
    return "ingress" if gateway.ingress else "terminating" if gateway.terminating else "mesh"


def proxy_name(service: Service) -> str:
    """The name of the service's proxy task, which is also the label of its public port."""
    return f"connect-{proxy_kind(service)}-{service.name}"


def task_kind(service: Service) -> str:
    return f"connect-{proxy_kind(service)}:{service.name}"


def admin_port_label(service: Service) -> str:
    """Only used by Consul's mesh in host mode, where each proxy needs its own admin port."""
    return f"connect-admin-{service.name}"


def lan_port_label(service: Service) -> str:
    return f"{proxy_name(service)}-lan"


def in_host_mode(group: TaskGroup) -> bool:
    return all(network.mode in ("", "host") for network in group.networks)


def proxied_by(task: Task, group: TaskGroup) -> Service | None:
    """The service for which this task is the sidecar or gateway, if any."""
    if not task.kind:
        return None
    return next((each for each in group.services if task_kind(each) == task.kind), None)


def standard_config(service: Service, group: TaskGroup) -> dict[str, Any]:
    """The config of an injected proxy task, as it is stored. Never change it.

    Nodes of every release recognise a standard proxy by it, and a job file that is submitted again
    must give the same job. The arguments that such a proxy really gets are in
    `steppe.mesh.arguments`.
    """
    image = "sidecar_image" if proxy_kind(service) == "proxy" else "gateway_image"
    args = [
        "-c", f"${{NOMAD_SECRETS_DIR}}/{BOOTSTRAP_FILE}",
        "-l", "${meta.connect.log_level}",
        "--concurrency", "${meta.connect.proxy_concurrency}",
        "--disable-hot-restart",
    ]  # fmt: skip
    network = {"network_mode": "host"} if in_host_mode(group) else {}
    return {"image": f"${{meta.connect.{image}}}", "args": args, **network}


def is_built_in(service: Service, attributes: Mapping[str, str]) -> bool:
    """Whether Steppe's control plane, not Consul's, runs the proxy on this node."""
    return service.provider == "nomad" or SERVES_CONSUL_JOBS in attributes


def node_picks_driver(task: Task, group: TaskGroup, attributes: Mapping[str, str]) -> bool:
    """Whether the node may run the proxy outside Docker: only if the job does not customise it."""
    service = proxied_by(task, group)
    if not (service and service.connect and is_built_in(service, attributes)):
        return False
    changes = service.connect.sidecar_task
    is_standard = (task.driver, task.config) == ("docker", standard_config(service, group))
    additions = task.user, task.env, task.templates, task.artifacts, task.volume_mounts
    return is_standard and not any(additions) and not (changes and changes.driver)
