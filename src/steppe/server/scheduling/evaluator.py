"""Runs the scheduler for each job that has an evaluation due, and commits what it decides.

A short plan is made inside its own transaction, so nothing can change under it. A long one is
made outside, yielding to the event loop, and is checked again when it is committed.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

from steppe.base import meters
from steppe.base.loops import report_fault, retry_forever
from steppe.model.errors import Unavailable
from steppe.model.evaluation import Evaluation
from steppe.model.job import JobKey
from steppe.model.time import MILLISECOND, MINUTE, Instant, to_instant
from steppe.scheduler.lanes import awaits_sibling
from steppe.scheduler.pacing import COST_PER_YIELD, PLACEMENT_COST
from steppe.scheduler.plan import Plan
from steppe.scheduler.quota import within_quota
from steppe.scheduler.recheck import fits
from steppe.scheduler.schedule import Turn, schedule
from steppe.server.controller import Controller
from steppe.server.scheduling import plans
from steppe.server.scheduling.blocked import BlockedJobs
from steppe.server.scheduling.queue import QueueRunner
from steppe.server.scheduling.triggers import (
    changes_feasibility,
    changes_queue,
    changes_rules,
    frees_room,
)
from steppe.state.steps import Steps, run_cooperatively
from steppe.state.store import Store
from steppe.state.tables import State
from steppe.state.transaction import BulkWrite, Commit, Transaction

log = logging.getLogger(__name__)

# A user may be monitoring one of these by its ID, so they are never cancelled as redundant.
_FOLLOWED = frozenset({"job-register", "job-deregister", "job-scaling", "alloc-stop"})
_RETRY_FAILED = MINUTE
_RETRY_SECONDS = 2


class _LongPlan(NamedTuple):
    turn: Turn
    is_stale: bool = False  # the job must be looked at again afterwards


class Evaluator:
    """The controller for evaluations, keyed by job, or by None for the queue. Each term has one."""

    def __init__(self, store: Store) -> None:
        self._store, self._state = store, store.state
        self._controller: Controller[JobKey | None] = Controller("scheduler", store, self._converge)
        self._queue = QueueRunner(store.state, self._attempt)
        self._blocked = BlockedJobs(store.state)
        self._long_plans: dict[JobKey, _LongPlan] = {}
        self._long_plan_wanted = asyncio.Event()
        store.subscribe(self._on_commit, resync=self._reconsider_all)

    @property
    def long_plans(self) -> set[JobKey]:
        """The jobs whose evaluations are queued for a long plan, or in one."""
        return set(self._long_plans)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(retry_forever("scheduler", self._wake_stored))
            tasks.create_task(self._controller.run())
            tasks.create_task(retry_forever("scheduler", self._make_long_plans))

    async def _wake_stored(self) -> None:
        self._reconsider_all()

    def _on_commit(self, commit: Commit) -> None:
        state = self._state
        if changes_rules(state, commit):
            self._reconsider_all()
            return
        if is_wider := changes_feasibility(state, commit):
            self._queue.doubt_stalls()
            self._blocked.forget_all()
        if has_freed := is_wider or frees_room(state, commit):
            self._queue.note_freed_room()
            self._doubt_long_plans()
        woken = [new for _, new in commit.of(state.evaluations) if new and new.status == "pending"]
        if has_freed:
            woken += filter(self._blocked.is_worth_trying, state.queue.outside)
        self._wake(woken)
        if has_freed or changes_queue(state, commit):
            self._wake_queue()

    def _reconsider_all(self) -> None:
        pending = self._state.pending_evaluations
        self._queue.doubt_stalls()
        self._blocked.forget_all()
        self._doubt_long_plans()
        due = [each for key in pending.groups() for each in pending[key]]
        self._wake([*due, *self._state.queue.outside])
        self._wake_queue()

    def _doubt_long_plans(self) -> None:
        for key, each in self._long_plans.items():
            self._long_plans[key] = each._replace(is_stale=True)

    def _wake(self, evaluations: list[Evaluation]) -> None:
        evaluations.sort(key=lambda each: (-each.priority, each.create_index))
        self._controller.wake(each.job_key for each in evaluations)

    def _wake_queue(self) -> None:
        if self._state.queue.lines:
            self._controller.wake([None])

    def _converge(self, tx: Transaction, key: JobKey | None) -> Instant | None:
        state = tx.state
        if state.scheduler_configuration.pause_eval_broker or state.loss or key in self._long_plans:
            return None
        if key is None:
            return self._queue.advance(tx)
        evaluation = _next(state, key, tx.now)
        # Another job may have taken the room since this one was woken.
        if evaluation and not evaluation.is_queued and self._blocked.is_worth_trying(evaluation):
            revision = state.usage.revision
            plan = self._attempt(tx, key, self._queue.turn_of(tx, evaluation))
            self._blocked.note_plan(key, plan or Plan(), revision)
        if key in self._long_plans:
            return None
        return min(map(_due_at, state.pending_evaluations[key]), default=None)

    def _attempt(self, tx: Transaction, key: JobKey, turn: Turn) -> Plan | None:
        """Store a short plan and return it, or else see to it that a long one is made."""
        if key in self._long_plans:
            return None
        if not (evaluation := _next(tx.state, key, tx.now)):
            return Plan()
        try:
            if not _is_surely_long(tx.state, key):
                with _timed(evaluation):
                    next(_steps(tx, evaluation, turn))
        except StopIteration as finished:
            plan: Plan = finished.value
            _finish(plans.commit, evaluation, plan, tx)
            return plan
        except Exception as error:  # one job's fault fails only its own evaluation
            _fail(tx, evaluation, error)
            return Plan()
        self._long_plans[key] = _LongPlan(turn)
        self._long_plan_wanted.set()
        return None

    async def _make_long_plans(self) -> NoReturn:
        while True:
            await self._long_plan_wanted.wait()
            key, (turn, _) = next(iter(self._long_plans.items()))
            epoch, revision = self._queue.epoch, self._state.usage.revision
            try:
                await self._make_long_plan(key, turn)
                self._queue.note_long_plan(key, epoch, revision, turn)
            except Exception as error:  # nothing could be stored; the next pass finds it due
                if isinstance(error, Unavailable):
                    log.warning("scheduler: %s must wait: %s", key, error)
                else:
                    report_fault("scheduler", error, str(key))
                self._doubt_long_plans()  # a blocked evaluation would not be woken otherwise
                await asyncio.sleep(_RETRY_SECONDS)
            is_stale = self._long_plans.pop(key).is_stale
            if not self._long_plans:
                self._long_plan_wanted.clear()
            if is_stale or self._state.pending_evaluations[key]:
                self._controller.wake([key])
            self._wake_queue()

    async def _make_long_plan(self, key: JobKey, turn: Turn) -> None:
        state, now, index = self._state, self._store.clock(), self._state.index
        if not (evaluation := _next(state, key, now)):
            return
        try:
            steps = schedule(state, state.jobs.get(key), evaluation, now, self._store.rng, turn)
            with _timed(evaluation):
                plan = await run_cooperatively(steps)
        except Exception:  # the state changed under it. A real fault will recur in the commit
            plan = None
        try:
            await self._store.transact_long(partial(_commit_long, evaluation.id, plan, index, turn))
        except Unavailable:
            raise
        except Exception as error:  # one job's fault fails only its own evaluation
            await self._store.transact(partial(_fail_if_open, evaluation.id, error))


def _is_surely_long(state: State, key: JobKey) -> bool:
    """Whether the job has so much to place that trying a short plan would be wasted."""
    job = state.jobs.get(key)
    wanted = sum(group.count for group in job.task_groups) if job and not job.stop else 0
    return (
        wanted - sum(state.classified_allocs[key].live.values())
    ) * PLACEMENT_COST > COST_PER_YIELD


def _timed(evaluation: Evaluation) -> meters.timed:
    return meters.timed(f"nomad.nomad.worker.invoke_scheduler.{evaluation.type}")


def _steps(tx: Transaction, evaluation: Evaluation, turn: Turn) -> Steps[Plan]:
    job = tx.state.jobs.get(evaluation.job_key)
    return schedule(tx.state, job, evaluation, tx.now, tx.rng, turn)


def _commit_long(
    evaluation_id: str, plan: Plan | None, made_at: int, turn: Turn, bulk: BulkWrite
) -> Steps[Callable[[Transaction], None]]:
    state = bulk.state
    if not (evaluation := _if_open(state, evaluation_id)):
        return lambda _: None
    if not (plan and (yield from _still_holds(state, evaluation.job_key, plan, made_at))):
        # Plan again while other writes wait, so that a busy job cannot be put off for ever.
        plan = yield from _steps(bulk, evaluation, turn)
    yield from plans.write_allocations(bulk, plan)
    return partial(_finish, plans.conclude, evaluation, plan)


def _if_open(state: State, evaluation_id: str) -> Evaluation | None:
    """The evaluation, if still open. A snapshot may have been restored while it was planned."""
    evaluation = state.evaluations.get(evaluation_id)
    return evaluation if evaluation and evaluation.is_open else None


def _still_holds(state: State, key: JobKey, plan: Plan, made_at: int) -> Steps[bool]:
    """Whether a plan made at index `made_at` can still be committed.

    Every change that affects a job requests an evaluation, so a newer one means that the plan is
    stale.
    """
    if state.index == made_at:
        return True
    job = state.jobs.get(key)
    stored = (state.allocations.get(each.id) for each in plan.changed)
    return (
        all(each.create_index <= made_at for each in state.pending_evaluations[key])
        and all(each and each.modify_index <= made_at for each in stored)
        and all(each.modify_index <= made_at for each in state.deployments_of_job[key])
        and not (plan.placed and job and awaits_sibling(state, job))
        and (yield from fits(state, plan))
        and within_quota(state, key[0], plan)
    )


def _finish(
    store: Callable[[Transaction, Evaluation, Plan], None],
    evaluation: Evaluation,
    plan: Plan,
    tx: Transaction,
) -> None:
    """Store the plan, and cancel the job's other pending evaluations that it makes redundant."""
    redundant = [
        each
        for each in tx.state.pending_evaluations[evaluation.job_key]
        if each.id != evaluation.id and not each.wait_until and each.triggered_by not in _FOLLOWED
    ]
    for each in redundant:
        plans.cancel(tx, each, f"evaluation {evaluation.id} has done its work")
    if evaluation.status == "pending":
        waited = tx.now - max(evaluation.create_time, _due_at(evaluation))
        meters.sample("nomad.nomad.broker.response_time", waited / MILLISECOND)
    with meters.timed("nomad.nomad.plan.apply"):
        store(tx, evaluation, plan)


def _fail_if_open(evaluation_id: str, error: Exception, tx: Transaction) -> None:
    if evaluation := _if_open(tx.state, evaluation_id):
        _fail(tx, evaluation, error)


def _fail(tx: Transaction, evaluation: Evaluation, error: Exception) -> None:
    report_fault("scheduler", error, f"evaluation {evaluation.id} of job {evaluation.job_id!r}")
    plans.fail(tx, evaluation, f"the scheduler failed: {error!r}", tx.now + _RETRY_FAILED)


def _due_at(evaluation: Evaluation) -> Instant:
    return to_instant(evaluation.wait_until) if evaluation.wait_until else 0


def _next(state: State, key: JobKey, now: Instant) -> Evaluation | None:
    due = [each for each in state.pending_evaluations[key] if _due_at(each) <= now]
    return min(
        due or state.blocked_evaluations[key],
        key=lambda each: (each.triggered_by not in _FOLLOWED, each.create_index),
        default=None,
    )
