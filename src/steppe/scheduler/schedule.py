"""The scheduler: from the state and one job to a plan. It changes nothing itself."""

from random import Random

from steppe.model.evaluation import Evaluation
from steppe.model.job import Job
from steppe.model.time import Instant
from steppe.scheduler.draft import Draft
from steppe.scheduler.plan import Plan
from steppe.scheduler.reconcile import reconcile
from steppe.scheduler.reconnect import settle_returning
from steppe.scheduler.rollout import cancel_superseded, follow_nodes, open_deployment
from steppe.scheduler.settled import TooMuchSetAside
from steppe.scheduler.slots import stop_surplus
from steppe.state.steps import Steps
from steppe.state.tables import State

_MOST_ROUNDS = 16


def schedule(
    state: State, job: Job | None, evaluation: Evaluation, now: Instant, rng: Random
) -> Steps[Plan]:
    """Yields between the steps of a long plan. If the state changes then, check it with `fits`."""
    job = job or Job(namespace=evaluation.namespace, id=evaluation.job_id, stop=True)
    try:
        return (yield from work_out(Draft(state, job, evaluation, now, rng, sifts=True)))
    except TooMuchSetAside:
        return (yield from work_out(Draft(state, job, evaluation, now, rng, sifts=False)))


def work_out(draft: Draft) -> Steps[Plan]:
    job = draft.job
    groups = () if job.stop or job.is_template else job.task_groups
    yield from draft.gather()
    for group in groups if draft.per_node else ():
        yield from draft.take_survey(job, group)
    for group in groups:
        yield from settle_returning(draft, group)
    cancel_superseded(draft)
    yield from stop_surplus(draft)
    if not groups:
        return (yield from draft.plan())

    yield from open_deployment(draft)
    for _ in range(_MOST_ROUNDS):
        draft.begin_round()
        for group in groups:
            yield from reconcile(draft, group)
        if not draft.may_go_further:
            break
    follow_nodes(draft)
    return (yield from draft.plan())
