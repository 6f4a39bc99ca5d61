"""`job plan`: the real scheduler, run on a job that is not stored."""

import logging
from typing import NamedTuple

from msgspec.structs import replace

from steppe.jobspec.cron import next_launch
from steppe.jobspec.diff import JobDiff, annotate, diff_jobs, same_spec
from steppe.model.errors import Unavailable
from steppe.model.evaluation import Evaluation
from steppe.model.ids import new_id
from steppe.model.job import Job
from steppe.model.time import Instant
from steppe.scheduler.plan import DesiredUpdates, Plan
from steppe.scheduler.schedule import schedule
from steppe.server.workloads import admission, versions
from steppe.state.steps import run_cooperatively
from steppe.state.store import Store

log = logging.getLogger(__name__)

_TRIES = 3


class JobPreview(NamedTuple):
    plan: Plan
    created_evals: tuple[Evaluation, ...]
    current: Job | None
    job: Job  # as it would be stored
    next_periodic_launch: Instant | None

    @property
    def job_modify_index(self) -> int:
        """For `-check-index`. Zero for a new job."""
        return self.current.job_modify_index if self.current else 0

    def diff(self) -> JobDiff:
        """Slow for a large job. It reads no state, so a thread can do it."""
        updates = {name: _labelled(counts) for name, counts in self.plan.updates.items()}
        return annotate(diff_jobs(self.current, self.job, contextual=True), updates)


async def preview(store: Store, job: Job) -> JobPreview:
    state, now = store.state, store.clock()
    current = state.jobs.get(job.key)
    job = admission.accept(state, job)
    unchanged = current if current and same_spec(current, job) else None
    planned = unchanged or versions.numbered(job, current, state.index + 1, now)
    # A periodic or parameterized job is planned as one launch of it would be.
    plan = await dry_run(store, replace(planned, periodic=None, parameterized_job=None))
    blocked = replace(
        _evaluation(store, job, "queued-allocs"), status="blocked", failed_tg_allocs=plan.failed
    )
    return JobPreview(
        plan=plan,
        created_evals=(*plan.follow_ups, *[blocked] * any(plan.queued.values())),
        current=current,
        job=job,
        next_periodic_launch=next_launch(job.periodic, now) if job.periodic else None,
    )


async def dry_run(store: Store, job: Job) -> Plan:
    """The plan that the scheduler would make for the job now. Nothing is stored."""
    evaluation = _evaluation(store, job, "job-register")
    for _ in range(_TRIES):
        index = store.state.index
        try:
            return await run_cooperatively(
                schedule(store.state, job, evaluation, store.clock(), store.rng)
            )
        except Exception:  # such as for a node that was purged between two steps
            if store.state.index == index:
                raise
            log.debug("the state changed under a dry run of job %r", job.id, exc_info=True)
    raise Unavailable("the cluster kept changing under the plan: try again")


def _evaluation(store: Store, job: Job, triggered_by: str) -> Evaluation:
    return Evaluation(
        id=new_id(store.rng),
        namespace=job.namespace,
        job_id=job.id,
        type=job.type,
        priority=job.priority,
        triggered_by=triggered_by,
    )


def _labelled(updates: DesiredUpdates) -> dict[str, int]:
    counts = {
        "ignore": updates.ignore,
        "create": updates.place,
        "migrate": updates.migrate,
        "destroy": updates.stop,
        "in-place update": updates.in_place_update,
        "create/destroy update": updates.destructive_update,
        "canary": updates.canary,
    }
    return {label: count for label, count in counts.items() if count}
