"""Changing a group's count, and keeping a record of who asked."""

from msgspec.structs import replace

from steppe.jobspec.validate import validate_count
from steppe.model.errors import Conflict, Invalid
from steppe.model.job import Job, JobKey, TaskGroup
from steppe.model.job_status import ScalingEvent, ScalingHistory
from steppe.server.workloads import admission, jobs, versions
from steppe.state.tables import State
from steppe.state.transaction import Transaction

EVENTS_KEPT = 20


def scale(
    tx: Transaction,
    key: JobKey,
    group_name: str,
    count: int | None,
    *,
    message: str = "",
    error: bool = False,
    meta: dict[str, object] | None = None,
    enforce_index: int = 0,
) -> jobs.JobRegistration:
    """Set a group's count and record the event. With no count, only record it."""
    job = jobs.find(tx.state, key)
    if not (group := job.group(group_name)):
        raise Invalid(f'job "{job.id}" has no group "{group_name}"')
    jobs.check_unchanged(job, enforce_index)
    registration = jobs.JobRegistration(job, None)
    if count is not None:
        if error:
            raise Invalid("a scaling request that reports an error cannot also set a count")
        scaled = _scaled(tx.state, job, group, count)
        source = tx.state.submissions.get(versions.key_of(job))
        registration = jobs.release(tx, scaled, "job-scaling", submission=source)
    event = ScalingEvent(
        time=tx.now,
        previous_count=group.count,
        count=count,
        message=message,
        error=error,
        meta=meta or {},
        eval_id=registration.evaluation.id if registration.evaluation else None,
        create_index=tx.index,
    )
    history = tx.state.scaling.get(key) or ScalingHistory(namespace=job.namespace, job_id=job.id)
    events = (event, *history.events.get(group.name, ()))[:EVENTS_KEPT]
    tx.put(tx.state.scaling, replace(history, events=history.events | {group.name: events}))
    return registration


def _scaled(state: State, job: Job, group: TaskGroup, count: int) -> Job:
    admission.check_open(state)
    if state.active_deployment(job.key):
        raise Conflict("job scaling blocked due to active deployment: let it end, or fail it")
    scaled = replace(group, count=count)
    groups = (scaled if each is group else each for each in job.task_groups)
    job = replace(job, task_groups=tuple(groups))
    if problems := validate_count(job, scaled):  # such as a count outside the `scaling` block's
        raise Invalid("; ".join(problems))
    return job
