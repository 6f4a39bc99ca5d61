"""`job explain`: a job's state, what the scheduler is waiting for, and the stored reasons."""

from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import Literal, TypeAlias

from steppe.jobspec.cron import time_zone
from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment
from steppe.model.ids import short
from steppe.model.job import Job, TaskGroup
from steppe.model.record import Record
from steppe.model.task_state import TaskState
from steppe.model.time import Instant, to_datetime
from steppe.scheduler.messages import pluralize
from steppe.server.scheduling.preview import dry_run
from steppe.server.scheduling.queue_listing import reason_of
from steppe.server.workloads import periodic
from steppe.state.outcomes import outcome
from steppe.state.steps import Steps, run_cooperatively, slices
from steppe.state.store import Store
from steppe.state.tables import State

_MOST_RUNS = 5

_Statuses: TypeAlias = Counter[tuple[str, str]]  # wanted allocations, by group and client status


class Cause(Record, frozen=True, kw_only=True):
    """One thing that is wrong, and the newest allocation that shows it, if any does."""

    summary: str
    is_wait: bool = False  # nothing has failed, but something has yet to happen
    alloc_id: str = ""
    alloc_name: str = ""
    node_name: str = ""
    task: str = ""
    others: int = 0  # how many more allocations show it
    output_of: Literal["", "stderr", "check"] = ""
    output: tuple[str, ...] = ()


class AllocExplanation(Record, frozen=True, kw_only=True):
    id: str
    name: str
    node_name: str
    client_status: str
    create_index: int
    sentences: tuple[str, ...]


class JobExplanation(Record, frozen=True, kw_only=True):
    causes: tuple[Cause, ...] = ()
    job: tuple[str, ...]
    waiting: tuple[str, ...]
    allocations: tuple[AllocExplanation, ...]


async def explain(store: Store, job: Job, *, history: bool) -> JobExplanation:
    """Without `history` it leaves out the allocations. The API adds the causes."""
    state = store.state
    waiting = (await dry_run(store, job)).waiting
    for entry in state.blocked_evaluations[job.key]:
        if entry.is_queued and not waiting:  # a dry run knows nothing of the jobs ahead
            waiting = (f"It is in the queue, {reason_of(entry)}.",)
    if state.scheduler_configuration.pause_eval_broker:
        waiting = ("An operator has paused the scheduler.", *waiting)
    explained, statuses = await run_cooperatively(_explain_allocations(state, job, history))
    return JobExplanation(
        job=tuple(_about(state, job, statuses)), waiting=waiting, allocations=explained
    )


def _explain_allocations(
    state: State, job: Job, history: bool
) -> Steps[tuple[tuple[AllocExplanation, ...], _Statuses]]:
    ranked: list[tuple[tuple[str, int, int], AllocExplanation]] = []
    statuses: _Statuses = Counter()
    for part in slices(list(state.allocations_of_job[job.key])):
        statuses.update((each.task_group, each.client_status) for each in part if each.is_wanted)
        ranked += (
            ((each.task_group, each.index, each.create_index), _explain_allocation(state, each))
            for each in part
            if history and each.job_create_index == job.create_index
        )
        yield
    ranked.sort(key=itemgetter(0))
    return tuple(map(itemgetter(1), ranked)), statuses


def _explain_allocation(state: State, allocation: Allocation) -> AllocExplanation:
    reasons = (decision.reason for decision in allocation.decisions)
    return AllocExplanation(
        id=allocation.id,
        name=allocation.name,
        node_name=allocation.node_name,
        client_status=allocation.client_status,
        create_index=allocation.create_index,
        sentences=(*reasons, *_present(state, allocation)),
    )


def _about(state: State, job: Job, statuses: _Statuses) -> Iterator[str]:
    yield f'Job "{job.id}" {_standing(state, job)}, at version {job.version}.'
    if job.key in state.launches and (launch := periodic.upcoming(state, job)):
        yield f"Its next launch is at {_in_zone_of(job, launch)}."
    elif job.is_template and job.parameterized_job:
        yield "It runs only when it is dispatched."
    if job.is_template:
        yield from _about_children(state, job)
    elif not job.stop:
        yield from (_about_group(job, group, statuses) for group in job.task_groups)
    deployment = state.latest_deployment(job.key)
    if deployment and deployment.job_create_index == job.create_index:
        named = f"Deployment {short(deployment.id)}, of version {deployment.job_version}"
        yield f"{named}, {_course(deployment)}."


def _course(deployment: Deployment) -> str:
    """Its own description says nothing of unhealthy copies, nor that a success is past."""
    if deployment.status == "successful":
        return "has ended, with its allocations healthy at the time"
    unhealthy = sum(each.unhealthy_allocs for each in deployment.task_groups.values())
    if deployment.status == "running" and unhealthy:
        return f"is running, with {pluralize(unhealthy, 'unhealthy allocation')}"
    if deployment.status_description.startswith(f"Deployment is {deployment.status}"):
        return deployment.status_description.removeprefix("Deployment ")
    return f"is {deployment.status}: {deployment.status_description}"


def _in_zone_of(job: Job, launch: Instant) -> str:
    assert job.periodic
    zone = job.periodic.time_zone or "UTC"
    return f"{to_datetime(launch).astimezone(time_zone(zone)):%Y-%m-%d %H:%M:%S} {zone}"


def _standing(state: State, job: Job) -> str:
    if job.stop:
        return "is stopped"
    ended = outcome(state, job)
    if ended == "skipped":
        return "was skipped"
    return f"has {ended}" if ended else f"is {job.status}"


def _about_children(state: State, job: Job) -> Iterator[str]:
    children = sorted(state.children_of_job[job.key], key=lambda each: each.create_index)
    unfinished = [each for each in children if each.status != "dead"]
    for child in {each.id: each for each in unfinished[:1] + children[-_MOST_RUNS:]}.values():
        yield f'It launched job "{child.id}", which {_standing(state, child)}.'
    if unfinished and job.periodic and job.periodic.prohibit_overlap:
        yield "Launches are skipped while one is unfinished, because of prohibit_overlap."


def _about_group(job: Job, group: TaskGroup, statuses: _Statuses) -> str:
    running, complete = (statuses[group.name, each] for each in ("running", "complete"))
    where = " on each fitting node" if job.type.startswith("sys") else ""
    done = f" and {complete} complete" if complete else ""
    have = f"{running} running{done}"
    return f'Group "{group.name}" asks for {group.count}{where} and has {have}.'


def _why_failed(task: TaskState) -> str:
    """The last two events, without "Alloc Unhealthy", which follows a failure and hides it."""
    causes = [e for e in task.events if e.display_message and e.type != "Alloc Unhealthy"]
    return "; ".join(event.display_message.rstrip(".") for event in causes[-2:])


def _present(state: State, allocation: Allocation) -> Iterator[str]:
    for name, task in allocation.task_states.items():
        if task.failed:
            yield f'Task "{name}" failed: {_why_failed(task)}.'
    if allocation.timed_out:
        yield "It was ended because it exceeded max_run_duration."
    node = state.nodes.get(allocation.node_id)
    if node and node.drain and allocation.is_live:
        yield f"Node {node.name} is draining, and it is waiting for its turn to leave."
    if allocation.is_live and allocation.healthy is False:
        yield "Its node has judged it unhealthy."
