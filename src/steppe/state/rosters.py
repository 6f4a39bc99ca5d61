"""Each job's allocations, sorted into those that need no attention and those that may.

It lets the scheduler replace one copy of a large job without a look at each of the others.
"""

from dataclasses import dataclass, field

from steppe.model.allocation import Allocation
from steppe.model.job import JobKey
from steppe.state.counts import shift
from steppe.state.table import Table


@dataclass(slots=True)
class Steady:
    """Copies of one version of a group that are live, in reach and under no orders."""

    by_index: dict[int, Allocation] = field(default_factory=dict)
    on_node: dict[str, int] = field(default_factory=dict)
    unproven: set[int] = field(default_factory=set)  # the indexes not both running and healthy

    def put(self, index: int, allocation: Allocation) -> None:
        self.by_index[index] = allocation
        if allocation.client_status == "running" and allocation.healthy:
            self.unproven.discard(index)
        else:
            self.unproven.add(index)


@dataclass(slots=True)
class Roster:
    steady: dict[tuple[int, str], Steady] = field(default_factory=dict)  # by version and group
    # By ID: the second copy of an index, and whatever else can still bear on a plan.
    others: dict[str, Allocation] = field(default_factory=dict)
    # How many, by the job's create index and modify index.
    live: dict[tuple[int, int], int] = field(default_factory=dict)

    def add(self, allocation: Allocation) -> None:
        if allocation.is_live:
            shift(self.live, (allocation.job_create_index, allocation.job_modify_index), 1)
        if _is_steady(allocation):
            key = allocation.job_modify_index, allocation.task_group
            steady = self.steady.get(key) or self.steady.setdefault(key, Steady())
            if (index := allocation.index) not in steady.by_index:
                steady.put(index, allocation)
                shift(steady.on_node, allocation.node_id, 1)
                return
        self.others[allocation.id] = allocation

    def renew(self, old: Allocation, new: Allocation) -> bool:
        """Whether a steady copy has stayed one, as after most reports. If so, it is exchanged."""
        if old.id in self.others or old.job_modify_index != new.job_modify_index:
            return False
        if not (_is_steady(old) and _is_steady(new)):
            return False
        self.steady[new.job_modify_index, new.task_group].put(new.index, new)
        return True

    def remove(self, allocation: Allocation) -> None:
        if allocation.is_live:
            shift(self.live, (allocation.job_create_index, allocation.job_modify_index), -1)
        if self.others.pop(allocation.id, None) is None:
            steady = self.steady[key := (allocation.job_modify_index, allocation.task_group)]
            del steady.by_index[index := allocation.index]
            steady.unproven.discard(index)
            shift(steady.on_node, allocation.node_id, -1)
            if not steady.by_index:
                del self.steady[key]


_EMPTY = Roster()


class Rosters:
    def __init__(self, allocations: Table[str, Allocation]) -> None:
        self._rosters: dict[JobKey, Roster] = {}
        self._feed = allocations.observe(self._update, self._rosters.clear)

    def __getitem__(self, key: JobKey) -> Roster:
        self._feed.catch_up()
        return self._rosters.get(key, _EMPTY)

    def _update(self, _: str, old: Allocation | None, new: Allocation | None) -> None:
        allocation = new or old
        assert allocation
        key = allocation.job_key
        roster = self._rosters.get(key) or self._rosters.setdefault(key, Roster())
        if old and new and roster.renew(old, new):
            return
        if old and not _is_spent(old):
            roster.remove(old)
        if new and not _is_spent(new):
            roster.add(new)
        elif not (roster.steady or roster.others):
            del self._rosters[key]


def _is_steady(allocation: Allocation) -> bool:
    return (
        allocation.desired_status == "run"
        and allocation.client_status in ("pending", "running")
        and not (allocation.returning or allocation.desired_transition.migrate)
        and not allocation.is_canary
    )


def _is_spent(allocation: Allocation) -> bool:
    """It has handed its slot on, and nothing waits for news of it."""
    return (
        allocation.desired_status != "run"
        and bool(allocation.next_allocation)
        and not (allocation.silent_since or allocation.returning or allocation.is_canary)
    )
