"""Registering, stopping and purging jobs."""

from typing import NamedTuple

from msgspec.structs import replace

from steppe.jobspec.diff import same_spec
from steppe.model.errors import Conflict, Invalid, NotFound
from steppe.model.evaluation import Evaluation
from steppe.model.job import Job, JobKey
from steppe.model.job_status import JobSubmission, PeriodicLaunch
from steppe.server import evaluations
from steppe.server.storage import sticky
from steppe.server.workloads import admission, concurrency, run_history, versions
from steppe.state.outcomes import attempt_outcome, has_finished, last_attempts, outcome
from steppe.state.tables import State
from steppe.state.transaction import Transaction


class JobRegistration(NamedTuple):
    job: Job
    evaluation: Evaluation | None  # None for a periodic or parameterized job


def find(state: State, key: JobKey) -> Job:
    if job := state.jobs.get(key):
        return job
    raise NotFound("job not found")


def register(
    tx: Transaction,
    job: Job,
    *,
    submission: JobSubmission | None = None,
    enforce_index: int | None = None,
    preserve_counts: bool = False,
    preserve_resources: bool = False,
    eval_priority: int = 0,
) -> JobRegistration:
    """Store a valid job. One that has not changed gets an evaluation but no new version."""
    current = tx.state.jobs.get(job.key)
    admission.check_open(tx.state)
    if enforce_index is not None:
        _check_index(current, enforce_index)
    job = admission.accept(tx.state, job)
    if preserve_counts and current:
        job = _with_counts_of(current, job)
    if preserve_resources and current:
        job = _with_resources_of(current, job)
    if current and same_spec(current, job):
        if submission and versions.key_of(current) not in tx.state.submissions:
            versions.attach(tx, current, submission)
        return _evaluated(tx, current, "job-register", eval_priority)
    return release(tx, job, "job-register", submission=submission, eval_priority=eval_priority)


def release(
    tx: Transaction,
    job: Job,
    triggered_by: str,
    *,
    submission: JobSubmission | None = None,
    eval_priority: int = 0,
) -> JobRegistration:
    """Make `job` the next version, and have the scheduler act on it."""
    current = tx.state.jobs.get(job.key)
    if job.periodic and (not current or current.stop or current.periodic != job.periodic):
        launch = PeriodicLaunch(namespace=job.namespace, job_id=job.id, after=tx.now)
        tx.put(tx.state.launches, launch)
    if not (job.stop or job.is_template or (current and current.status != "dead")):
        admission.check_queue(tx.state, job)
    job = versions.add(tx, job, submission)
    if job.is_template:
        concurrency.count_running(tx, job)
    return _evaluated(tx, job, triggered_by, eval_priority)


def deregister(
    tx: Transaction,
    key: JobKey,
    *,
    purge: bool = False,
    no_shutdown_delay: bool = False,
    eval_priority: int = 0,
) -> JobRegistration:
    job = find(tx.state, key)
    if purge:
        run_history.purge(tx, key)
    if no_shutdown_delay:
        for allocation in [each for each in tx.state.allocations_of_job[key] if not each.has_ended]:
            transition = replace(allocation.desired_transition, no_shutdown_delay=True)
            tx.put(tx.state.allocations, replace(allocation, desired_transition=transition))
    if not (job.stop or purge):
        submission = tx.state.submissions.get(versions.key_of(job))
        job = versions.add(tx, replace(job, stop=True), submission)
    registration = _evaluated(tx, job, "job-deregister", eval_priority)
    if purge:
        forget(tx, key)
        sticky.forget_job(tx, key)
    return registration


def forget(tx: Transaction, key: JobKey) -> None:
    """Delete a job's records. Versions that allocations still refer to stay."""
    state = tx.state
    tx.delete(state.jobs, key)
    tx.delete(state.summaries, key)
    tx.delete(state.scaling, key)
    tx.delete(state.launches, key)
    tx.delete(state.workflows, key)
    tx.delete(state.active_children, key)
    versions.prune(tx, key)


def revert(
    tx: Transaction, key: JobKey, version: int, *, enforce_prior_version: int | None = None
) -> JobRegistration:
    job = find(tx.state, key)
    admission.check_open(tx.state)
    if enforce_prior_version not in (None, job.version):
        raise Conflict(
            f"Current job has version {job.version}; enforcing version {enforce_prior_version}"
        )
    if version == job.version:
        raise Invalid(f"cannot revert to version {version}: it is the current one")
    target = versions.find(tx.state, job, version)
    submission = tx.state.submissions.get(versions.key_of(target))
    return release(tx, admission.accept(tx.state, target), "job-register", submission=submission)


def redeploy(tx: Transaction, key: JobKey) -> JobRegistration:
    """Roll the job out again as a new version, which no running allocation satisfies."""
    state, job = tx.state, find(tx.state, key)
    admission.check_open(state)
    if job.is_batch:
        raise Invalid(f'job "{job.id}" is a batch job: use "steppe job rerun"')
    if job.stop:
        raise Conflict(f'job "{job.id}" is stopped: start it')
    again = replace(admission.accept(state, job), redeploy_time=tx.now)
    state.check_storable(again)
    submission = state.submissions.get(versions.key_of(job))
    return release(tx, again, "job-register", submission=submission)


def evaluate(tx: Transaction, key: JobKey, *, force_reschedule: bool = False) -> Evaluation:
    job = find(tx.state, key)
    if job.is_template:
        raise Invalid("a periodic or parameterized job has no allocations to evaluate")
    for allocation in list(tx.state.allocations_of_job[key]) if force_reschedule else ():
        if allocation.client_status == "failed" and allocation.is_wanted:
            transition = replace(allocation.desired_transition, force_reschedule=True)
            tx.put(tx.state.allocations, replace(allocation, desired_transition=transition))
    return evaluations.request(tx, key, "job-register")


def rerun(tx: Transaction, key: JobKey, *, only_failed: bool) -> JobRegistration:
    """Run a finished batch job again: whole, as a new version, or only what did not succeed."""
    state, job = tx.state, find(tx.state, key)
    admission.check_open(state)
    if job.is_template or not job.is_batch:
        remedy = "name one of its children" if job.is_template else "it is not a batch job"
        raise Invalid(f'job "{job.id}" cannot be run again: {remedy}')
    if not has_finished(state, job):
        raise Conflict(f'job "{job.id}" has not finished')
    if not only_failed:
        submission = state.submissions.get(versions.key_of(job))
        again = admission.accept(state, replace(job, stop=False))
        return release(tx, again, "job-register", submission=submission)
    if job.stop:
        raise Conflict(f'job "{job.id}" was stopped, so it can only be run again whole')
    if outcome(state, job) == "succeeded":
        raise Conflict(f'job "{job.id}" has succeeded: nothing of it has failed or was skipped')
    for allocation in last_attempts(job, state.allocations_of_job[key]):
        if attempt_outcome(allocation) != "succeeded":
            transition = replace(allocation.desired_transition, force_reschedule=True)
            tx.put(state.allocations, replace(allocation, desired_transition=transition))
    return _evaluated(tx, job, "job-register", 0)


def _evaluated(tx: Transaction, job: Job, triggered_by: str, priority: int) -> JobRegistration:
    if job.is_template:
        return JobRegistration(job, None)
    return JobRegistration(job, evaluations.request(tx, job.key, triggered_by, priority=priority))


def check_unchanged(job: Job, seen_index: int) -> None:
    """Raise Conflict if the job is no longer as the caller saw it. Zero stands for any index."""
    _check_index(job, seen_index or job.job_modify_index)


def _check_index(current: Job | None, expected: int) -> None:
    actual = current.job_modify_index if current else 0
    if actual != expected:
        found = f"the job is at index {actual}" if current else "the job does not exist"
        # Nomad's CLI knows this conflict by the opening words.
        raise Conflict(f"Enforcing job modify index {expected}: {found}")


def _with_resources_of(current: Job, job: Job) -> Job:
    held = {(g.name, task.name): task.resources for g in current.task_groups for task in g.tasks}
    groups = []
    for group in job.task_groups:
        tasks = (
            replace(task, resources=held.get((group.name, task.name), task.resources))
            for task in group.tasks
        )
        groups.append(replace(group, tasks=tuple(tasks)))
    return replace(job, task_groups=tuple(groups))


def _with_counts_of(current: Job, job: Job) -> Job:
    counts = {group.name: group.count for group in current.task_groups}
    groups = (
        replace(group, count=counts.get(group.name, group.count)) for group in job.task_groups
    )
    return replace(job, task_groups=tuple(groups))
