"""Chooses which allocation stays when a slot has several, and says why."""

from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

from steppe.model.allocation import Allocation
from steppe.model.job import TaskGroup
from steppe.model.time import to_instant
from steppe.scheduler.outdated import needs_destructive_update
from steppe.scheduler.plan_builder import PlanBuilder


class _Criterion(NamedTuple):
    rank: Callable[[Allocation], float]
    why: str  # completes "because the survivor ..."


class SurvivorPicker:
    """Compares allocations by a list of criteria. The first on which two differ decides."""

    def __init__(self, builder: PlanBuilder, group: TaskGroup, strategy: str) -> None:
        self._builder, self._group = builder, group
        rule = f'(reconcile = "{strategy}")'
        older = _Criterion(lambda each: -each.create_index, f"is the older copy {rule}")
        preferences = {
            "keep_original": [older],
            "keep_replacement": [
                _Criterion(lambda each: each.create_index, f"is the newer copy {rule}")
            ],
            "best_score": [
                _Criterion(_score, f"has the higher placement score {rule}"),
                older._replace(why=f"is the older copy and scores no lower {rule}"),
            ],
            "longest_running": [
                _Criterion(lambda each: -self._started(each), f"has run for longer {rule}"),
                older,
            ],
        }
        self._criteria = [
            _Criterion(lambda each: not each.has_ended, "is alive and the other has ended"),
            _Criterion(_is_running, "is running and the other is not known to be"),
            _Criterion(_is_connected, "is on a node that answers and the other is not"),
            _Criterion(self._may_stay, "can stay and the other is outdated or has to move"),
            *preferences[strategy],
        ]

    def pick(self, copies: Sequence[Allocation]) -> Allocation:
        return max(copies, key=lambda each: ([c.rank(each) for c in self._criteria], each.id))

    def why(self, winner: Allocation, loser: Allocation) -> str:
        deciding = (c.why for c in self._criteria if c.rank(winner) != c.rank(loser))
        return next(deciding, "is as good as the other")

    def _may_stay(self, allocation: Allocation) -> bool:
        node = self._builder.state.nodes.get(allocation.node_id)
        leaving = allocation.desired_transition.migrate or not node or node.drain
        return not leaving and not needs_destructive_update(self._builder, self._group, allocation)

    def _started(self, allocation: Allocation) -> float:
        """When the leader task last started, or else the longest-running main task."""
        tasks = self._group.tasks
        main = [task for task in tasks if task.leader] or [t for t in tasks if not t.lifecycle]
        states = [state for task in main if (state := allocation.task_states.get(task.name))]
        starts = [
            max(state.started_at, state.last_restart or state.started_at)
            for state in states
            if state.started_at
        ]
        return to_instant(min(starts)) if starts else inf


def _is_running(allocation: Allocation) -> bool:
    return allocation.client_status == "running"


def _is_connected(allocation: Allocation) -> bool:
    return allocation.client_status != "unknown"


def _score(allocation: Allocation) -> float:
    scores = allocation.metrics.scores if allocation.metrics else ()
    return scores[0].norm_score if scores else 0.0
