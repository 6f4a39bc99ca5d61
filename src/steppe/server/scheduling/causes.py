"""What is wrong with a job: its failed rollout or run, and its allocations' symptoms."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment
from steppe.model.job import Job
from steppe.server.scheduling.symptoms import ASK_NODE, RECENT, Now, Symptom, symptoms
from steppe.state.outcomes import last_attempts, outcome
from steppe.state.steps import Steps, slices
from steppe.state.tables import State

_UNFINISHED_RUNS = 3  # of a parent job: only the oldest are looked into

_age = attrgetter("create_index")


class Finding(NamedTuple):
    symptom: Symptom
    allocations: Sequence[Allocation] = ()  # those that have the symptom, newest first


def diagnose(state: State, job: Job, now: Now) -> Steps[list[Finding]]:
    if job.stop:
        return []
    if job.is_template:
        return (yield from _of_runs(state, job, now))
    failed = failed_deployment(state, job)
    allocations = sorted(state.allocations_of_job[job.key], key=_age, reverse=True)
    last = {each.id for each in last_attempts(job, allocations)}

    def matters(each: Allocation) -> bool:
        if each.is_live or (failed and each.deployment_id == failed.id):
            return each.job_create_index == job.create_index
        if each.id in last:
            return each.client_status in ("failed", "lost") or each.timed_out
        # A task that fails soon after each placement looks well most of the time.
        is_current = each.job_modify_index == job.job_modify_index and job.status != "dead"
        has_failed = is_current and each.client_status == "failed"
        return has_failed and now.is_before(each.modify_time + RECENT)

    found: dict[tuple[str, str, bool], tuple[Symptom, list[Allocation]]] = {}
    unknown: list[Allocation] = []
    for part in slices(allocations):
        for allocation in filter(matters, part):
            if allocation.id not in state.allocations:  # collected between two steps
                continue
            for symptom in symptoms(state, allocation, now):
                if symptom is ASK_NODE:
                    unknown.append(allocation)
                    continue
                key = allocation.task_group, symptom.headline, symptom.is_wait
                found.setdefault(key, (symptom, []))[1].append(allocation)
        yield
    unknown.sort(key=lambda each: each.healthy is True)  # unproven ones first: not all are asked
    to_ask = (Finding(ASK_NODE, [each]) for each in unknown)
    # Failures go before waits, which often follow from them.
    in_order = [Finding(*each) for each in found.values()]
    in_order.sort(key=lambda each: (each.symptom.is_wait, not each.symptom.evidence))
    return [*_of_rollout(job, failed), *in_order, *to_ask]


def failed_deployment(state: State, job: Job) -> Deployment | None:
    """That of the current version, or the one whose automatic revert made this version."""
    for each in sorted(state.deployments_of_job[job.key], key=_age, reverse=True):
        if each.job_create_index != job.create_index:
            continue
        if each.job_version == job.version and each.status == "failed":
            return each if each is state.latest_deployment(job.key) else None
        if each.job_version == job.version - 1 and _rolled_back_to(each):
            return each
    return None


def _rolled_back_to(deployment: Deployment) -> str:
    return deployment.status_description.partition(" - rolling back to job version ")[2]


def _of_rollout(job: Job, failed: Deployment | None) -> Iterator[Finding]:
    if not failed:
        return
    version, why = failed.job_version, failed.status_description
    if stable := _rolled_back_to(failed):
        headline = (
            f"Version {version} was rolled back to version {stable}: {why.partition(' - ')[0]}."
        )
        yield Finding(Symptom(headline, f"Version {job.version} is a copy of version {stable}."))
    else:
        yield Finding(Symptom(f"The deployment of version {version} has failed: {why}."))


def _of_runs(state: State, job: Job, now: Now) -> Steps[list[Finding]]:
    runs = sorted(state.children_of_job[job.key], key=_age)
    findings = []
    if failed := failed_run(state, job):
        findings.append(Finding(Symptom(f'Its latest finished run, "{failed}", failed.')))
        if stored := state.jobs.get((job.namespace, failed)):
            findings += yield from diagnose(state, stored, now)
    for run in [each for each in runs if each.status != "dead"][:_UNFINISHED_RUNS]:
        if state.blocked_evaluations[run.key]:
            headline = f'Its run "{run.id}" is waiting for a node.'
            findings.append(Finding(Symptom(headline, is_wait=True)))
        findings += yield from diagnose(state, run, now)
    return findings


def failed_run(state: State, parent: Job) -> str:
    """The ID of its latest finished run, if that failed. The run's job may have been collected."""
    ended = (each for each in state.children_of_job[parent.key] if each.status == "dead")
    if last := max(ended, key=attrgetter("modify_index"), default=None):
        has_failed = outcome(state, last) == "failed"
        return last.id if has_failed and not _has_succeeded_since(state, parent, last) else ""
    run = state.latest_run(parent.key)
    is_own = run and run.job_create_index > parent.create_index
    return run.job_id if run and is_own and run.outcome == "failed" else ""


def _has_succeeded_since(state: State, parent: Job, run: Job) -> bool:
    """A failed run is kept for longer than the successful ones that follow it."""
    summary = state.summaries.get(parent.key)
    ended = max(each.modify_time for each in state.allocations_of_job[run.key])
    return summary is not None and summary.last_success > ended
