"""The scheduler's entry point: makes a plan from the state and one job, and changes nothing."""

from random import Random

from steppe.model.evaluation import Evaluation
from steppe.model.job import Job
from steppe.model.time import Instant
from steppe.scheduler.plan import Plan
from steppe.scheduler.plan_builder import PlanBuilder
from steppe.scheduler.reconcile import reconcile
from steppe.scheduler.reconnect import reconcile_reconnected
from steppe.scheduler.rollout import cancel_superseded, open_deployment, resize_system_deployment
from steppe.scheduler.skipping import FullPassNeeded
from steppe.scheduler.slots import stop_surplus
from steppe.state.steps import Steps
from steppe.state.tables import State

_MOST_ROUNDS = 16


def schedule(
    state: State, job: Job | None, evaluation: Evaluation, now: Instant, rng: Random
) -> Steps[Plan]:
    """Make the plan. A long one yields: if the state changes meanwhile, check it with `fits`."""
    job = job or Job(namespace=evaluation.namespace, id=evaluation.job_id, stop=True)
    try:
        return (
            yield from build_plan(PlanBuilder(state, job, evaluation, now, rng, skip_steady=True))
        )
    except FullPassNeeded:
        return (
            yield from build_plan(PlanBuilder(state, job, evaluation, now, rng, skip_steady=False))
        )


def build_plan(builder: PlanBuilder) -> Steps[Plan]:
    """Run the scheduler's stages in order."""
    job = builder.job
    groups = () if job.stop or job.is_template else job.task_groups
    yield from builder.gather()
    for group in groups if builder.is_system else ():
        yield from builder.find_candidates(job, group)
    for group in groups:
        yield from reconcile_reconnected(builder, group)
    cancel_superseded(builder)
    yield from stop_surplus(builder)
    if not groups:
        return (yield from builder.build())

    yield from open_deployment(builder)
    for _ in range(_MOST_ROUNDS):
        builder.begin_round()
        for group in groups:
            yield from reconcile(builder, group)
        if not builder.needs_another_round:
            break
    resize_system_deployment(builder)
    return (yield from builder.build())
