"""Rebalancing a service: its moves are stored on its allocations, and then made in turn."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from msgspec.structs import replace

from steppe.base.waiting import Changes
from steppe.model.allocation import Allocation, DesiredTransition
from steppe.model.errors import Conflict, Invalid
from steppe.model.job import Job, JobKey, TaskGroup
from steppe.model.record import Record
from steppe.model.time import SECOND, Duration, Instant
from steppe.scheduler.rebalance import Move, find_moves, holds_data
from steppe.server.fleet import migrations
from steppe.server.workloads import jobs
from steppe.state.steps import run_cooperatively
from steppe.state.store import Store
from steppe.state.tables import State
from steppe.state.transaction import Commit, Transaction


class RebalancePlan(Record, frozen=True, kw_only=True):
    moves: tuple[Move, ...] = ()
    fixed_groups: tuple[str, ...] = ()  # they stay with their data


async def plan(state: State, job: Job) -> RebalancePlan:
    """Raises Invalid or Conflict."""
    if job.type != "service":
        raise Invalid(f'only a service can be rebalanced, and "{job.id}" is a {job.type} job')
    _check_at_rest(state, job)
    groups = [each for each in job.task_groups if not holds_data(each)]
    moves = await run_cooperatively(find_moves(state, job, groups))
    fixed = (each.name for each in job.task_groups if holds_data(each))
    return RebalancePlan(moves=tuple(moves), fixed_groups=tuple(fixed))


def begin(job: Job, moves: Sequence[Move], tx: Transaction) -> None:
    """Store the moves that were found for this version of the job. Raises Conflict."""
    state = tx.state
    if jobs.find(state, job.key).job_modify_index != job.job_modify_index:
        raise Conflict(f'job "{job.id}" has just changed: try again')
    _check_at_rest(state, job)
    for move in moves:
        if (copy := state.allocations.get(move.alloc_id)) and copy.is_available:
            transition = DesiredTransition(destination=move.to_node_id)
            state.check_storable(transition)
            reason = f"A rebalance is to move it to node {move.to_node_name}."
            marked = replace(copy, desired_transition=transition).because(reason, tx.now)
            tx.put(state.allocations, marked)


def affected_keys(state: State, commit: Commit) -> list[JobKey]:
    if not (moving := state.planned_moves.groups()) or state.nodes in commit.by_table:
        return sorted(moving)
    changes = *commit.of(state.allocations), *commit.of(state.deployments)
    return sorted({each.job_key for old, new in changes if (each := new or old)} & set(moving))


def converge(tx: Transaction, key: JobKey) -> None:
    """Begin the moves whose turn has come, and drop those that no longer make sense."""
    state = tx.state
    waiting: dict[str, dict[str, Allocation]] = defaultdict(dict)
    deployment = state.active_deployment(key)
    for copy in sorted(state.planned_moves[key], key=lambda each: each.name):
        node = state.nodes.get(copy.desired_transition.destination)
        if node and node.takes_work and not deployment:
            waiting[copy.task_group][copy.id] = copy
        else:
            stays = replace(copy, desired_transition=DesiredTransition())
            reason = "Its move was called off, because its job or its new node has changed."
            tx.put(state.allocations, stays.because(reason, tx.now))
    for group, copies in waiting.items():
        migrations.mark_in_turn(tx, key, group, copies, "rebalance", lambda _: "Its turn has come.")


class Rebalancer:
    """Rebalances the groups that ask for it, once a node has been taking work for `delay`."""

    def __init__(self, store: Store, delay: Duration) -> None:
        self._store, self._state, self._delay = store, store.state, delay
        self._arrivals: dict[str, Instant] = {}
        self._changes = Changes()
        store.subscribe(self._note_arrivals, store.state.nodes)

    async def run(self) -> NoReturn:
        """It begins with a pass, since the last leader may have left one undone."""
        while True:
            await asyncio.sleep(self._delay / SECOND)
            settled = self._store.clock() - self._delay
            self._arrivals = {node: at for node, at in self._arrivals.items() if at > settled}
            services = list(self._state.jobs_of_type["service"])
            if all([await self._rebalance(job) for job in services]):
                await self._changes.until(lambda: self._arrivals)

    def _note_arrivals(self, commit: Commit) -> None:
        for old, new in commit.of(self._state.nodes):
            if new and new.takes_work and not (old and old.takes_work):
                self._arrivals[new.id] = self._store.clock()
                self._changes.announce()

    async def _rebalance(self, job: Job) -> bool:
        """False if it has to be tried again."""
        if job.stop or not (groups := list(filter(_rebalances_itself, job.task_groups))):
            return True
        try:
            _check_at_rest(self._state, job)
            steps = find_moves(self._state, job, groups, frozenset(self._arrivals))
            if moves := await run_cooperatively(steps):
                await self._store.transact(partial(begin, job, moves))
        except Conflict:
            return False
        return True


def _rebalances_itself(group: TaskGroup) -> bool:
    """Never where the `migrate` block would let a move take every copy out of service."""
    if not (migrate := group.migrate) or not migrate.rebalance or holds_data(group):
        return False
    return migrate.start_first or group.count > migrate.max_parallel


def _check_at_rest(state: State, job: Job) -> None:
    def is_moving(copy: Allocation) -> bool:
        transition = copy.desired_transition
        return bool(copy.succeeds or transition.migrate or transition.destination)

    live = [each for each in state.allocations_of_job[job.key] if each.is_live]
    if job.stop:
        raise Conflict(f'job "{job.id}" is stopped')
    if state.active_deployment(job.key):
        raise Conflict(f'job "{job.id}" has an active deployment: let it end first')
    if any(each.job_modify_index != job.job_modify_index for each in live):
        raise Conflict(f'job "{job.id}" has copies of an earlier version: finish its update first')
    if any(map(is_moving, live)):
        raise Conflict(f'copies of job "{job.id}" are already moving: let them arrive first')
