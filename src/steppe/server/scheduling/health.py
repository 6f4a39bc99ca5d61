"""A job's health: one word and its cause, which the API, the CLI and the UI all show."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal, TypeAlias, get_args

from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment
from steppe.model.job import Job
from steppe.model.record import Record
from steppe.model.time import Instant
from steppe.scheduler.messages import pluralize
from steppe.server.scheduling.causes import Finding, diagnose, failed_deployment, failed_run
from steppe.server.scheduling.queue_listing import reason_of
from steppe.server.scheduling.symptoms import ASK_NODE, Now
from steppe.state.outcomes import attempt_outcome, last_attempts, outcome, skipped_steps
from steppe.state.steps import Steps, slices
from steppe.state.tables import State

Health: TypeAlias = Literal[
    "failing",  # a group has no copy that works, or the job's latest run failed
    "needs-you",  # a rollout has failed, is paused, or waits to be promoted
    "degraded",  # something has failed, and the rest works
    "waiting",  # nothing has failed, but not all of it runs yet
    "healthy",
    "idle",  # nothing of it is meant to run now
    "finished",
    "stopped",
]
WORST_FIRST: tuple[Health, ...] = get_args(Health)

_Verdict: TypeAlias = tuple[Health, str]  # with its cause
_Groups: TypeAlias = dict[str, "Copies"]


class Copies(Record, frozen=True, kw_only=True):
    """How the wanted copies stand. Those in no other count are starting, or have no node yet."""

    wanted: int = 0
    ready: int = 0  # running, and passing their checks
    complete: int = 0
    failed: int = 0


class JobHealth(Copies, frozen=True, kw_only=True):
    """A job's health, the totals of its groups, and what a list shows beside them."""

    id: str
    namespace: str
    name: str
    parent_id: str
    orphaned: bool  # the job that launched it is gone
    type: str
    periodic: bool
    parameterized_job: bool
    priority: int
    status: str
    submit_time: Instant
    health: Health
    severity: int  # its place in WORST_FIRST
    cause: str
    groups: dict[str, Copies]  # empty for a job that is stopped, or only launches others
    unfinished_runs: int
    modify_index: int  # of the state from which this was derived


def assess(state: State, job: Job, now: Now) -> Steps[JobHealth]:
    findings = [
        each for each in (yield from diagnose(state, job, now)) if each.symptom is not ASK_NODE
    ]
    groups = {} if job.stop or job.is_template else (yield from _count(state, job, findings))
    unfinished = sum(each.status != "dead" for each in state.children_of_job[job.key])
    if job.is_template:
        health, cause = _of_template(state, job, findings, unfinished)
    else:
        health, cause = _of_ended(state, job, findings) or _of_live(state, job, findings, groups)
    return JobHealth(
        id=job.id,
        namespace=job.namespace,
        name=job.name,
        parent_id=job.parent_id,
        orphaned=bool(job.parent_id) and (job.namespace, job.parent_id) not in state.jobs,
        type=job.type,
        periodic=job.periodic is not None,
        parameterized_job=job.parameterized_job is not None and not job.dispatched,
        priority=job.priority,
        status=job.status,
        submit_time=job.submit_time,
        health=health,
        severity=WORST_FIRST.index(health),
        cause=cause,
        wanted=sum(each.wanted for each in groups.values()),
        ready=sum(each.ready for each in groups.values()),
        complete=sum(each.complete for each in groups.values()),
        failed=sum(each.failed for each in groups.values()),
        groups=groups,
        unfinished_runs=unfinished,
        modify_index=state.index,
    )


def _count(state: State, job: Job, findings: Sequence[Finding]) -> Steps[_Groups]:
    troubled = {
        allocation.id
        for each in findings
        if not each.symptom.is_wait
        for allocation in each.allocations
    }
    allocations = list(state.allocations_of_job[job.key])
    last = {each.id for each in last_attempts(job, allocations)}
    counts: Counter[tuple[str, str]] = Counter()
    for part in slices(allocations):
        counts.update(
            (each.task_group, _standing(state, job, each, each.id in troubled))
            for each in part
            if each.id in last or (each.is_live and each.job_create_index == job.create_index)
        )
        yield
    groups = {}
    for group in job.task_groups:
        name, wanted = group.name, group.count
        if job.type.startswith("sys"):  # as many as there are nodes for it
            placed = sum(counts[name, each] for each in ("ready", "complete", "failed", "starting"))
            blocked = state.blocked_evaluations[job.key]
            wanted = placed + sum(each.queued_allocations.get(name, 0) for each in blocked)
        # Canaries, and copies that start before the old ones stop, come on top of the count.
        ready = min(counts[name, "ready"], wanted)
        complete = min(counts[name, "complete"], wanted - ready)
        failed = min(counts[name, "failed"], wanted - ready - complete)
        groups[name] = Copies(wanted=wanted, ready=ready, complete=complete, failed=failed)
    return groups


def _standing(state: State, job: Job, allocation: Allocation, is_troubled: bool) -> str:
    if not allocation.is_live:
        ended = attempt_outcome(allocation)
        return "complete" if ended == "succeeded" and job.is_batch else ended
    condition = allocation.condition
    is_healthy = condition == "healthy" if condition else allocation.healthy is not False
    instances = state.instances_of_allocation[allocation.id]
    is_passing = all(each.health != "critical" for each in instances)
    if allocation.client_status == "running" and is_healthy and is_passing:
        return "ready"
    return "failed" if is_troubled else "starting"


def _of_template(state: State, job: Job, findings: Sequence[Finding], unfinished: int) -> _Verdict:
    if job.stop:
        runs = pluralize(unfinished, "unfinished run")
        return "stopped", f"It launches nothing more, but has {runs}." if unfinished else ""
    if failed_run(state, job):
        return "failing", _cause(findings)
    if failures := _failures(findings):
        return "degraded", _cause(failures)
    if findings:
        return "waiting", _cause(findings)
    summary = state.summaries.get(job.key)
    if unfinished or (summary and summary.last_success):
        return "healthy", ""
    return "idle", "No run of it has succeeded or failed yet."


def _of_ended(state: State, job: Job, findings: Sequence[Finding]) -> _Verdict | None:
    if job.stop:
        return "stopped", ""
    if not any(group.count for group in job.task_groups):
        return "idle", "It is scaled to zero."
    match outcome(state, job):
        case "failed":
            return "failing", _cause(findings) or "Its run failed."
        case "skipped":
            name, step = next(iter(skipped_steps(state, job).items()))
            return "finished", f'Group "{name}" was skipped: {step.reason}.'
        case "stopped":
            return "stopped", "It was stopped before all of its work was done."
        case "succeeded":
            return "finished", ""
    return None


def _of_live(state: State, job: Job, findings: Sequence[Finding], groups: _Groups) -> _Verdict:
    failures, unplaced = _failures(findings), _unplaced(state, job)
    # Batch work is meant to queue, and so is a new service. One that has lost its place is not.
    short = _short_of_nodes(state, job, groups) if unplaced and not job.is_batch else ()
    cause = " ".join(filter(None, [_cause(failures), unplaced if short else ""]))
    for name, copies in groups.items():
        if not (copies.ready or copies.complete) and (copies.failed or name in short):
            return "failing", cause or f'Group "{name}" has no copy that works.'
    if failures and failed_deployment(state, job):
        return "needs-you", cause
    if cause:
        return "degraded", cause
    deployment = state.active_deployment(job.key)
    if deployment and (request := _awaits_operator(state, deployment)):
        return "needs-you", request
    wait = unplaced or _cause(findings) or _progress(state, job, deployment, groups)
    return ("waiting", wait) if wait else ("healthy", "")


def _failures(findings: Sequence[Finding]) -> list[Finding]:
    return [each for each in findings if not each.symptom.is_wait]


def _cause(findings: Sequence[Finding]) -> str:
    """The first finding. One about a whole rollout or run is followed by the reason for it."""
    told = findings[: 1 if findings and findings[0].allocations else 2]
    return " ".join(each.symptom.headline for each in told)


def _unplaced(state: State, job: Job) -> str:
    for entry in state.blocked_evaluations[job.key]:
        copies = pluralize(sum(entry.queued_allocations.values()), "allocation")
        reason = reason_of(entry).removeprefix("waiting for a node: ")
        return f"{copies} cannot be placed{' yet' * entry.is_queued}: {reason}."
    return ""


def _short_of_nodes(state: State, job: Job, groups: _Groups) -> Collection[str]:
    """The groups that have run before, and now lack copies because no node takes them."""
    blocked = state.blocked_evaluations[job.key]
    queued = {name for each in blocked for name, count in each.queued_allocations.items() if count}
    own = (e for e in state.allocations_of_job[job.key] if e.job_create_index == job.create_index)
    queued &= {each.task_group for each in own}
    return [name for name, each in groups.items() if name in queued and each.ready < each.wanted]


def _awaits_operator(state: State, deployment: Deployment) -> str:
    version = deployment.job_version
    if deployment.status == "paused":
        return f"The rollout of version {version} is paused."
    waiting = {name: each for name, each in deployment.task_groups.items() if each.awaits_promotion}
    is_proven = all(
        state.deployment_counts[deployment.job_key][deployment.id, name].healthy_canaries
        >= each.desired_canaries
        for name, each in waiting.items()
    )
    if is_proven and not all(each.auto_promote for each in waiting.values()):
        return f"The canaries of version {version} are healthy, and wait to be promoted."
    return ""


def _progress(state: State, job: Job, deployment: Deployment | None, groups: _Groups) -> str:
    """What is yet to happen to a job with which nothing is wrong."""
    if (workflow := state.workflow_of(job)) and workflow.waits_for:
        if others := [each for each in workflow.waits_for if each != job.id]:
            return f'It waits for job "{others[0]}".'
        if any(each.ready for each in groups.values()) and job.is_batch:
            return ""  # a workflow whose earlier steps are at work
    if deployment:
        return f"Version {deployment.job_version} is rolling out."
    skipped = skipped_steps(state, job)
    missing = sum(
        each.wanted - each.ready - each.complete
        for name, each in groups.items()
        if name not in skipped
    )
    if missing:
        return f"It waits for {pluralize(missing, 'allocation')} to be ready."
    return "" if any(each.wanted for each in groups.values()) else "No node fits it."
