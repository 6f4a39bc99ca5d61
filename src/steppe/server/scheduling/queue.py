"""Gives queued batch jobs their turns: by priority, then by fair share, then in order of arrival.

A walk goes over the first job of each lane. Where one does not fit, it remembers why, and later
walks pass that lane until something that matters to it has changed. So a completion costs the
same however many jobs wait.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from steppe.model.evaluation import Evaluation
from steppe.model.job import JobKey
from steppe.model.queue import CHARGE_AT_START
from steppe.model.time import MILLISECOND, SECOND, Instant
from steppe.scheduler.plan import Plan
from steppe.scheduler.schedule import FIRST, Turn
from steppe.server.scheduling.stalls import Stall, StallsAhead
from steppe.state import shares
from steppe.state.batch_queue import Entry, Line, entry_of
from steppe.state.tables import State
from steppe.state.transaction import Transaction

# Plans the job and stores the plan. None if that takes long, and so is done later.
Attempt: TypeAlias = Callable[[Transaction, JobKey, Turn], Plan | None]
Rank: TypeAlias = tuple[int, float, int]  # the lowest goes first

DEPTH = 200  # stalled lanes that a walk passes. Those behind them wait for a sweep

_NOT_YET = Turn(hold="there are jobs ahead of it in the queue")
_SWEEP_PAUSE_PER_LANE, _LONGEST_SWEEP_PAUSE = 5 * MILLISECOND, 30 * SECOND
_LOOK_COST, _SIBLING_COST, _ATTEMPT_COST, _COST_PER_TRANSACTION = 1, 16, 40, 4000


@dataclass
class _Walk:
    """One pass over the lanes, from the front."""

    ahead: StallsAhead
    is_sweep: bool = False
    passed: dict[Line, Entry] = field(default_factory=dict)
    charged: Counter[str] = field(default_factory=Counter)  # placed in this transaction
    # It stops early when it is too deep, has used up its transaction, or waits for a long plan.
    end: Literal["done", "deep", "busy", "waiting"] = "done"


class QueueRunner:
    """All that it remembers only saves work, so a new leader starts with nothing."""

    def __init__(self, state: State, attempt: Attempt) -> None:
        self._state, self._attempt = state, attempt
        self._stalls: dict[tuple[Line, str], Stall] = {}
        # Stalls of an earlier epoch must be tried again. An index would not do: after a failed
        # write, the same one is used again.
        self.epoch = 0
        self._sweep: _Walk | None = None
        self._sweep_at: Instant | None = None
        self._is_behind = False  # some lane may have missed a change

    def note_freed_room(self) -> None:
        self._is_behind = True

    def doubt_stalls(self) -> None:
        """For a change to which nodes are feasible, or to the rules."""
        self.epoch += 1
        self._is_behind = True

    def advance(self, tx: Transaction) -> Instant | None:
        """Place what fits. Returns when to go on, unless only a change would help."""
        walk = self._walk(tx, _Walk(StallsAhead(self._state)))
        if walk.end == "done":
            self._sweep, self._sweep_at, self._is_behind = None, None, False
        elif walk.end == "deep" and (self._is_behind or self._sweep):
            return self._sweep_when_due(tx, walk.charged)
        return tx.now if walk.end == "busy" else None

    def turn_of(self, tx: Transaction, evaluation: Evaluation) -> Turn:
        """First give their turns to the jobs that are ahead of the one with this evaluation."""
        if not self._state.queue.lines:
            return FIRST
        walk = self._walk(tx, _Walk(StallsAhead(self._state)), until=evaluation)
        if evaluation.type != "batch":
            return FIRST
        if walk.end == "done" or (walk.end == "deep" and not (self._is_behind or self._sweep)):
            return walk.ahead.turn(tx.now)
        self._is_behind = True
        return _NOT_YET

    def note_long_plan(self, key: JobKey, epoch: int, revision: int, turn: Turn) -> None:
        """Remember why it left work unplaced, as of the epoch and revision at which it began."""
        for entry in list(self._state.blocked_evaluations[key]):
            if entry.is_queued and not turn.hold:
                self._stall(entry, revision, turn).epoch = epoch

    def _sweep_when_due(self, tx: Transaction, charged: Counter[str]) -> Instant | None:
        """Walk over all lanes, but so seldom that this takes a small share of the time."""
        pause = min(self._state.queue.lane_count * _SWEEP_PAUSE_PER_LANE, _LONGEST_SWEEP_PAUSE)
        self._sweep_at = self._sweep_at or tx.now + pause
        if tx.now < self._sweep_at:
            return self._sweep_at
        if not self._sweep:
            self._sweep, self._is_behind = _Walk(StallsAhead(self._state), is_sweep=True), False
        self._sweep.charged = charged
        if (end := self._walk(tx, self._sweep).end) == "done":
            self._sweep = self._sweep_at = None
        return None if end == "waiting" else tx.now

    def _walk(self, tx: Transaction, walk: _Walk, until: Evaluation | None = None) -> _Walk:
        state, cost, last = self._state, 0, None
        for line, head in self._heads(tx, walk, until):
            if cost >= _COST_PER_TRANSACTION or (walk.ahead.count >= DEPTH and not walk.is_sweep):
                walk.end = "busy" if cost >= _COST_PER_TRANSACTION else "deep"
                return walk
            entry, stall = state.evaluations[head.eval_id], self._stalls.get((line, head.lane))
            if stall and self._holds(stall, entry, walk, tx.now):
                cost += _LOOK_COST
            else:
                turn = walk.ahead.turn(tx.now)._replace(last=last)
                if not (plan := self._attempt(tx, entry.job_key, turn)):
                    walk.end = "waiting"
                    return walk
                cost += _SIBLING_COST if plan.is_like_last else _ATTEMPT_COST
                last = plan.placed[0] if plan.placed else None
                walk.charged[entry.namespace] += sum(map(shares.size_of, plan.placed))
                left = next(iter(state.blocked_evaluations[entry.job_key]), None)
                stall = self._stall(left, state.usage.revision, turn) if left else None
            if stall:
                walk.ahead.add(stall)
            walk.passed[line] = head
        walk.end = "done"
        return walk

    def _holds(self, stall: Stall, entry: Evaluation, walk: _Walk, now: Instant) -> bool:
        if stall.epoch != self.epoch or not stall.holds(entry):
            return False
        return stall.behind is None or stall.behind == walk.ahead.reserving(now)

    def _heads(
        self, tx: Transaction, walk: _Walk, until: Evaluation | None
    ) -> Iterator[tuple[Line, Entry]]:
        """The lanes' first entries in order, which changes as they are placed."""
        state = self._state

        def rank(priority: int, namespace: str, arrival: int) -> Rank:
            use = recent_use(state, namespace, tx.now) + walk.charged[namespace] * CHARGE_AT_START
            return -priority, use, arrival

        while heads := [
            (rank(*line, head.arrival), line, head)
            for line in state.queue.lines
            if (head := state.queue.head_after(line, walk.passed.get(line)))
        ]:
            first, line, head = min(heads)
            if until and until.type != "batch" and line[0] <= until.priority:
                return
            if until and first >= rank(until.priority, until.namespace, until.job_modify_index):
                return
            yield line, head

    def _stall(self, entry: Evaluation, revision: int, turn: Turn) -> Stall:
        if len(self._stalls) > 2 * self._state.queue.lane_count + DEPTH:
            self._stalls = {key: each for key, each in self._stalls.items() if each.is_current}
        key = (entry.priority, entry.namespace), entry_of(entry).lane
        stall = self._stalls[key] = Stall(self._state, entry, revision, turn, self._stalls.get(key))
        stall.epoch = self.epoch
        return stall


def recent_use(state: State, namespace: str, now: Instant) -> float:
    return share.use_at(now) if (share := state.shares.get(namespace)) else 0
