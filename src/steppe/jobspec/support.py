"""What a job can say that Steppe stores but does not act on yet."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import NamedTuple

from steppe.driverspec.catalog import DRIVERS
from steppe.hcl.errors import quoted
from steppe.model.connect import Proxy
from steppe.model.integrations import Consul
from steppe.model.job import Job, TaskGroup
from steppe.model.proxies import proxy_kind
from steppe.model.resources import NetworkResource
from steppe.model.service import Service
from steppe.model.task import Task


class _Gap(NamedTuple):
    subject: type  # the kind of record that can ask for it
    name: str  # in which {} stands for what `used` returns
    used: Callable[..., object]
    blocks: bool  # whether running the group without it would be wrong


def _only_in_consul(service: Service) -> str:
    if not (service.connect and service.provider == "nomad"):
        return ""
    kind = proxy_kind(service) or "native"
    return "" if kind in ("proxy", "ingress") else kind


_GAPS = [
    _Gap(Job, "multiregion", attrgetter("multiregion"), True),
    _Gap(
        TaskGroup,
        "CSI volume",
        lambda group: any(v.type == "csi" for v in group.volumes.values()),
        True,
    ),
    _Gap(TaskGroup, "sticky volume", lambda g: any(v.sticky for v in g.volumes.values()), False),
    _Gap(NetworkResource, "network mbits", attrgetter("m_bits"), False),
    _Gap(Consul, "consul namespace", lambda block: block.namespace not in ("", "default"), False),
    _Gap(Consul, "consul cluster", lambda block: block.cluster not in ("", "default"), True),
    _Gap(Service, "consul cluster", lambda service: service.cluster not in ("", "default"), True),
    _Gap(Job, "consul namespace", lambda job: job.consul_namespace not in ("", "default"), False),
    _Gap(Service, 'connect {} with provider "nomad"', _only_in_consul, True),
    _Gap(Proxy, "transparent_proxy", attrgetter("transparent_proxy"), True),
    _Gap(Task, "driver {}", lambda task: task.driver not in DRIVERS and task.driver, True),
    _Gap(Task, "cgroup_v1_override", lambda task: "cgroup_v1_override" in task.config, True),
    _Gap(Task, "cgroup_v2_override", lambda task: "cgroup_v2_override" in task.config, True),
    _Gap(Task, "vault cluster", lambda t: t.vault and t.vault.cluster not in ("", "default"), True),
    _Gap(Task, "vault policies", lambda task: task.vault and task.vault.policies, False),
    _Gap(Task, "secret", attrgetter("secrets"), True),
    _Gap(Task, "device", attrgetter("resources.devices"), True),
    _Gap(Task, "csi_plugin", attrgetter("csi_plugin_config"), True),
    _Gap(Task, "schedule", attrgetter("schedule"), True),
    _Gap(Task, "task scaling", attrgetter("scaling_policies"), False),
    _Gap(Task, "numa", attrgetter("resources.numa"), False),
    _Gap(Task, "resources disk", attrgetter("resources.disk_mb"), False),
    _Gap(Task, "resources iops", attrgetter("resources.iops"), False),
]
_GAPS_OF = {each.subject: [gap for gap in _GAPS if gap.subject is each.subject] for each in _GAPS}


def unsupported(job: Job) -> list[str]:
    """A warning for each thing, once in each group."""
    return [
        f"group {quoted(group.name)}: {name} is not supported yet, so "
        + ("the group will not be placed" if blocks else "the group runs without it")
        for group in job.task_groups
        for name, blocks in _gaps(job, group).items()
    ]


def blockers(job: Job, group: TaskGroup) -> list[str]:
    """Why none of the group may be placed. Empty if it may."""
    return [f"{name} is not supported yet" for name, blocks in _gaps(job, group).items() if blocks]


def uses_of_gaps(job: Job, group: TaskGroup) -> list[tuple[object, str, bool]]:
    """Each record that asks for something missing, its name, and whether it blocks the group."""
    return [
        (record, gap.name.format(quoted(found) if isinstance(found, str) else ""), gap.blocks)
        for record in _records(job, group)
        for gap in _GAPS_OF.get(type(record), ())
        if (found := gap.used(record))
    ]


def _gaps(job: Job, group: TaskGroup) -> dict[str, bool]:
    return {name: blocks for _, name, blocks in uses_of_gaps(job, group)}


def _records(job: Job, group: TaskGroup) -> Iterator[object]:
    yield from (job, group, group.consul, *group.networks, *group.services)
    yield from (service.connect.proxy for service in group.services if service.connect)
    for task in group.tasks:
        yield from (task, task.consul, *task.resources.networks, *task.services)
