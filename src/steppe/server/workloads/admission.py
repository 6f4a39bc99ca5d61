"""The checks on a job that need the cluster's state. `jobspec` has made all the others."""

from collections.abc import Collection

from msgspec.structs import replace

from steppe.model.cluster import NamespaceCapabilities
from steppe.model.errors import Invalid, Unavailable
from steppe.model.job import Job
from steppe.state.tables import State


def check_open(state: State) -> None:
    if state.scheduler_configuration.reject_job_registration:
        raise Unavailable("an operator has turned off job registration in the scheduler's settings")


def accept(state: State, job: Job) -> Job:
    """The job as it would be stored. Raises Invalid or Conflict."""
    state.check_storable(job)
    namespace = state.namespaces.get(job.namespace)
    if not namespace:
        raise Invalid(f'job "{job.id}" is in namespace "{job.namespace}", which does not exist')
    if job.node_pool not in state.node_pools:
        raise Invalid(f'job "{job.id}" is in node pool "{job.node_pool}", which does not exist')
    if namespace.capabilities:
        _check_capabilities(job, namespace.capabilities)
    if not (current := state.jobs.get(job.key)):
        return job
    # Only the servers set a child job's parent, and its later versions keep it.
    job = replace(job, parent_id=current.parent_id, dispatched=current.dispatched)
    if _kind(job) != _kind(current):
        raise Invalid(
            f'job "{job.id}" cannot change from {_kind(current)} to {_kind(job)}: '
            "stop it with -purge first, or give the new job another name"
        )
    return job


def _kind(job: Job) -> str:
    traits = ["periodic"] * bool(job.periodic) + ["parameterized"] * bool(job.parameterized_job)
    return " ".join([*traits, job.type])


def _check_capabilities(job: Job, rules: NamespaceCapabilities) -> None:
    def check(kind: str, name: str, enabled: Collection[str], disabled: Collection[str]) -> None:
        if name in disabled or (enabled and name not in enabled):
            raise Invalid(f'{kind} "{name}" is not allowed in namespace "{job.namespace}"')

    for group in job.task_groups:
        for task in group.tasks:
            check("driver", task.driver, rules.enabled_task_drivers, rules.disabled_task_drivers)
        for network in group.networks:
            mode = network.mode or "host"
            check("network mode", mode, rules.enabled_network_modes, rules.disabled_network_modes)
