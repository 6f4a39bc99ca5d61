"""The scheduler's entry point: makes a plan from the state and one job, and changes nothing."""

from functools import partial
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.evaluation import Evaluation
from steppe.model.job import Job
from steppe.model.time import Instant
from steppe.scheduler import gangs
from steppe.scheduler.lanes import awaits_sibling, concurrency_limit, lane_of
from steppe.scheduler.plan import Plan
from steppe.scheduler.plan_builder import PlanBuilder
from steppe.scheduler.reconcile import reconcile
from steppe.scheduler.reconnect import reconcile_reconnected
from steppe.scheduler.reservations import Reserved
from steppe.scheduler.rollout import cancel_superseded, open_deployment, resize_system_deployment
from steppe.scheduler.siblings import place_like
from steppe.scheduler.skipping import FullPassNeeded
from steppe.scheduler.slots import stop_surplus
from steppe.state.steps import Steps
from steppe.state.tables import State

_MOST_ROUNDS = 16


class Turn(NamedTuple):
    """What the jobs ahead in the queue leave to a batch job."""

    reserved: Reserved = {}
    behind: tuple[str, ...] = ()  # the evaluations of the jobs that reserve it
    hold: str = ""  # a clause that says why it may place nothing yet
    last: Allocation | None = None  # what the job just before it was given


FIRST = Turn()


def schedule(
    state: State,
    job: Job | None,
    evaluation: Evaluation,
    now: Instant,
    rng: Random,
    turn: Turn = FIRST,
) -> Steps[Plan]:
    """Make the plan. A long one yields: if the state changes meanwhile, check it with `fits`."""
    job = job or Job(namespace=evaluation.namespace, id=evaluation.job_id, stop=True)
    hold = turn.hold
    if awaits_sibling(state, job):
        hold = f"its parent has max_concurrent = {concurrency_limit(state, job)}"
    last = None if hold or turn.reserved else turn.last
    if last and (like := place_like(state, job, evaluation, last, rng)):
        return like
    start = partial(PlanBuilder, state, job, evaluation, now, rng, reserved=turn.reserved)
    try:
        plan = yield from build_plan(builder := start(skip_steady=not job.gang, hold=hold))
    except FullPassNeeded:
        plan = yield from build_plan(builder := start(skip_steady=False, hold=hold))
    if not hold and gangs.is_partial(builder):
        held = start(skip_steady=False, hold="all of its gang must start together")
        held.releases_gang = builder.lacks_replacement
        return gangs.explained_by((yield from build_plan(held)), plan)
    return plan


def build_plan(builder: PlanBuilder) -> Steps[Plan]:
    """Run the scheduler's stages in order."""
    job = builder.job
    groups = () if job.stop or job.is_template else job.task_groups
    yield from builder.gather()
    for group in groups:
        yield from reconcile_reconnected(builder, group)
    cancel_superseded(builder)
    yield from stop_surplus(builder)
    if builder.releases_gang:
        gangs.release_rest(builder)
    if not groups:
        return (yield from builder.build())

    yield from open_deployment(builder)
    for _ in range(_MOST_ROUNDS):
        builder.begin_round()
        for group in gangs.largest_first(groups) if job.gang else groups:
            yield from reconcile(builder, group)
        if not builder.needs_another_round:
            break
    resize_system_deployment(builder)
    plan = yield from builder.build()
    is_queued = job.type == "batch" and any(plan.queued.values())
    return replace(plan, lane=lane_of(builder)) if is_queued else plan
