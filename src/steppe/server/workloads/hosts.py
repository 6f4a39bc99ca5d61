"""The ingress routes that jobs declare. No job may take another's host or route."""

from collections.abc import Iterator
from typing import NamedTuple

from steppe.model.errors import Conflict, Invalid
from steppe.model.ingress import ServiceIngress
from steppe.model.job import Job, TaskGroup
from steppe.model.service import Service
from steppe.state.tables import State

MOST_ROUTES = 2000  # of the cluster


class DeclaredRoute(NamedTuple):
    job: Job
    group: TaskGroup
    owner: str  # the task or group, as in the ID of the service's instances
    service: Service
    ingress: ServiceIngress


def declared(job: Job) -> Iterator[DeclaredRoute]:
    for group in job.task_groups:
        if not group.all_services:
            continue
        owners = [(f"group-{group.name}", group.services)]
        for owner, services in owners + [(task.name, task.services) for task in group.tasks]:
            for service in services:
                if service.ingress:
                    yield DeclaredRoute(job, group, owner, service, service.ingress)


def all_declared(state: State) -> list[DeclaredRoute]:
    """Those of each job's current version, and of earlier ones that still run. Newest first."""
    versions = []
    for key in state.versions_with_ingress.groups():
        if current := state.jobs.get(key):
            used = {current.job_modify_index}
            used.update(() if current.stop else (it for _, it in state.classified_allocs[key].live))
            versions += [e for e in state.versions_with_ingress[key] if e.job_modify_index in used]
    versions.sort(key=lambda each: (-each.job_modify_index, each.key))
    return [route for each in versions for route in declared(each)]


def check(state: State, job: Job) -> None:
    """Raises Conflict or Invalid. A stopped job keeps its hosts until it is purged or collected."""
    if not (own := {each.ingress.key: each for each in declared(job)}):
        return
    hosts = {each.ingress.host for each in own.values()}
    others = [each for each in all_declared(state) if each.job.key != job.key]
    for other in others:
        host, rival = other.ingress.host, own.get(other.ingress.key)
        if host in hosts and other.job.namespace != job.namespace:
            if (held := state.ingress_hosts.get(host)) and held.namespace == job.namespace:
                continue
            raise Conflict(f'ingress host "{host}" belongs to another namespace')
        if rival and not other.job.stop and rival.service.name != other.service.name:
            raise Conflict(
                f'{host}{other.ingress.path} leads to service "{other.service.name}" '
                f'of job "{other.job.id}": stop that job, or give both services the same name'
            )
    if len(own.keys() | {each.ingress.key for each in others}) > MOST_ROUTES:
        raise Invalid(f"the cluster would have more than its limit of {MOST_ROUTES} ingress routes")
