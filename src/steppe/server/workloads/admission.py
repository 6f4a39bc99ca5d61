"""The checks on a job that need the cluster's state. `jobspec` has made all the others."""

from collections.abc import Collection

from msgspec.structs import replace

from steppe.hcl.errors import quoted
from steppe.jobspec.limits import MAX_REPORTED
from steppe.jobspec.rules.dependencies import check_target, find_cycle
from steppe.model.cluster import NamespaceCapabilities
from steppe.model.errors import Invalid, Unavailable
from steppe.model.job import Job
from steppe.server.workloads import hosts
from steppe.state.tables import State

MAX_QUEUED = 200_000  # jobs of one namespace


def check_open(state: State) -> None:
    if state.scheduler_configuration.reject_job_registration:
        raise Unavailable("an operator has turned off job registration in the scheduler's settings")


def check_queue(state: State, job: Job) -> None:
    if job.type == "batch" and state.queue.length(job.namespace) >= MAX_QUEUED:
        raise Unavailable(
            f'the queue is full: {MAX_QUEUED:,} jobs of namespace "{job.namespace}" are waiting'
        )


def absent_dependencies(state: State, job: Job) -> list[str]:
    """A warning for each job that it depends on, and that neither exists nor has ever run."""
    if not (dependencies := job.dependencies):
        return []
    names = dict.fromkeys(each.job for each in dependencies if each.job)
    return [
        f"job {quoted(name)} does not exist yet, so what depends on it will wait"
        for name in names
        if (key := (job.namespace, name)) not in state.jobs and not state.latest_run(key)
    ][:MAX_REPORTED]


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
    hosts.check(state, job)
    if not (current := state.jobs.get(job.key)):
        _check_dependencies(state, job)
        return job
    # Only the servers set these, and later versions keep them.
    job = replace(
        job,
        parent_id=current.parent_id,
        dispatched=current.dispatched,
        redeploy_time=current.redeploy_time,
    )
    if _kind(job) != _kind(current):
        raise Invalid(
            f'job "{job.id}" cannot change from {_kind(current)} to {_kind(job)}: '
            "stop it with -purge first, or give the new job another name"
        )
    _check_dependencies(state, job)
    return job


def _check_dependencies(state: State, job: Job) -> None:
    if not (dependencies := job.dependencies):
        return
    for each in dependencies:
        if each.job and (target := state.jobs.get((job.namespace, each.job))):
            for problem in check_target(each, target):
                raise Invalid(f"depends_on: {problem}")
    before: dict[str, set[str]] = {}
    unvisited = [job.id]
    while unvisited:
        name = unvisited.pop()
        found = job if name == job.id else state.jobs.get((job.namespace, name))
        if found and name not in before:
            before[name] = {each.job for each in found.dependencies if each.job}
            unvisited += before[name]
    if len(before) > 1 and (cycle := find_cycle({k: sorted(v) for k, v in before.items()})):
        raise Invalid(f"the jobs' dependencies form a cycle: {' -> '.join(map(quoted, cycle))}")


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
