"""The services that Steppe's own mesh runs a proxy for, as far as the servers can tell."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from steppe.auth.permissions import matches
from steppe.model import proxies
from steppe.model.allocation import Allocation
from steppe.model.ids import short
from steppe.model.job import Job, JobKey, TaskGroup
from steppe.model.mesh import DeclaredCall, ServiceName
from steppe.model.service import Service
from steppe.state.tables import State

_REFERENCE = re.compile(r"\$\{\s*([^}]*?)\s*\}")


class MeshMember(NamedTuple):
    """One allocation's service in the mesh.

    References that only the node can resolve, such as `${meta.rack}`, stay in its names.
    """

    allocation: Allocation
    service: Service
    group: TaskGroup
    variables: Mapping[str, str]

    @property
    def name(self) -> ServiceName:
        return self._named(self.service.name)

    @property
    def is_ingress(self) -> bool:
        return proxies.proxy_kind(self.service) == "ingress"

    @property
    def task(self) -> str:
        kind = proxies.task_kind(self.service)
        return next((each.name for each in self.group.tasks if each.kind == kind), "")

    @property
    def destinations(self) -> list[ServiceName]:
        connect = self.service.connect
        assert connect
        if connect.gateway and (ingress := connect.gateway.ingress):
            return [self._named(s.name) for each in ingress.listeners for s in each.services]
        upstreams = connect.proxy.upstreams
        return [self._named(u.destination_name, u.destination_namespace) for u in upstreams]

    @property
    def calls(self) -> list[DeclaredCall]:
        return [DeclaredCall(source=self.name, destination=each) for each in self.destinations]

    def may_be(self, name: str) -> bool:
        """Whether the service may have this name. The node is trusted with its own references."""
        return matches(_REFERENCE.sub("*", self.name.name), name)

    def _named(self, name: str, namespace: str = "") -> ServiceName:
        namespace = _filled(namespace, self.variables) or self.allocation.namespace
        return ServiceName(namespace=namespace, name=_filled(name, self.variables))


def members_of(state: State, allocation: Allocation) -> Iterator[MeshMember]:
    """The allocation's services in the mesh. They stay members while it is stopping."""
    if allocation.has_ended or not (node := state.nodes.get(allocation.node_id)):
        return
    job = state.job_of(allocation)
    if group := job.group(allocation.task_group):
        for service in group.services:
            if proxies.proxy_kind(service) and proxies.is_built_in(service, node.attributes):
                yield MeshMember(allocation, service, group, _variables(job, group, allocation))


def mesh_jobs(state: State) -> list[JobKey]:
    return sorted(state.versions_in_mesh.groups())


def all_members(state: State) -> list[MeshMember]:
    allocations = (each for key in mesh_jobs(state) for each in state.allocations_of_job[key])
    return [member for each in allocations for member in members_of(state, each)]


def calls_into(state: State, namespace: str) -> tuple[DeclaredCall, ...]:
    calls = (call for member in all_members(state) for call in member.calls)
    return tuple(dict.fromkeys(each for each in calls if each.destination.namespace == namespace))


def _variables(job: Job, group: TaskGroup, allocation: Allocation) -> dict[str, str]:
    known = {
        "NOMAD_NAMESPACE": job.namespace,
        "NOMAD_JOB_ID": job.id,
        "NOMAD_JOB_NAME": job.name,
        "NOMAD_JOB_PARENT_ID": job.parent_id,
        "NOMAD_GROUP_NAME": group.name,
        "NOMAD_ALLOC_ID": allocation.id,
        "NOMAD_SHORT_ALLOC_ID": short(allocation.id),
        "NOMAD_ALLOC_INDEX": str(allocation.index),
    }
    meta = {key: _filled(value, known) for key, value in (job.meta | group.meta).items()}
    return known | {f"NOMAD_META_{key}": value for key, value in meta.items()}


def _filled(text: str, variables: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda found: variables.get(found[1], found[0]), text)
