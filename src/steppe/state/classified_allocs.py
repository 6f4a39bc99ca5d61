"""Classifies a job's allocations as steady, or as needing the scheduler's attention.

It lets the scheduler replace one copy of a large job without looking at each of the others. A
*slot* is an allocation's index or, for a system job, the ID of its node.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from sortedcontainers import SortedList

from steppe.model.allocation import Allocation
from steppe.state.counts import add_count

S = TypeVar("S", bound=int | str)
K = TypeVar("K")

BySlot: TypeAlias = dict[S, dict[str, Allocation]]  # and then by ID


class NodeComparison(NamedTuple):
    """The scheduler's last comparison of a system job's allocations with its feasible nodes."""

    basis: object  # all that it read of the job
    revision: int  # of the nodes
    in_doubt: set[str]


@dataclass(slots=True)
class SteadyAllocs(Generic[S]):
    """A group's steady allocations, one to a slot: live, reachable, and not asked to move."""

    by_slot: dict[S, Allocation] = field(default_factory=dict)
    on_node: dict[str, int] = field(default_factory=dict)
    versions: dict[int, int] = field(default_factory=dict)  # how many have each job modify index
    unproven: set[S] = field(default_factory=set)  # not yet running and healthy
    comparison: NodeComparison | None = field(default=None, compare=False)  # a cache
    _end: int = field(default=0, compare=False)  # no index is this high
    _in_order: dict[int, SortedList[tuple[int, int, str, S]]] = field(
        default_factory=dict, compare=False
    )

    def in_update_order(self, version: int) -> Iterator[S]:
        """The slots that run this version. Only a rollout asks, so they are sorted then."""
        if version in self.versions and version not in self._in_order:
            held = self.by_slot.items()
            self._in_order[version] = SortedList(
                _rank(slot, each) for slot, each in held if each.job_modify_index == version
            )
        return (slot for *_, slot in self._in_order.get(version, ()))

    def beyond(self, count: int) -> list[S]:
        """The slots whose index a group of this count does not have."""
        if self._end <= count:
            return []
        found = [slot for slot, each in self.by_slot.items() if each.index >= count]
        self._end = self._end if found else count
        return found

    def add(self, slot: S, allocation: Allocation) -> None:
        self.swap(slot, allocation)
        add_count(self.on_node, allocation.node_id, 1)
        add_count(self.versions, allocation.job_modify_index, 1)
        self._end = max(self._end, (slot if isinstance(slot, int) else allocation.index) + 1)
        if in_order := self._in_order.get(allocation.job_modify_index):
            in_order.add(_rank(slot, allocation))

    def swap(self, slot: S, allocation: Allocation) -> None:
        self.by_slot[slot] = allocation
        if allocation.client_status == "running" and allocation.healthy:
            self.unproven.discard(slot)
        else:
            self.unproven.add(slot)

    def remove(self, slot: S) -> None:
        allocation = self.by_slot.pop(slot)
        self.unproven.discard(slot)
        add_count(self.on_node, allocation.node_id, -1)
        add_count(self.versions, version := allocation.job_modify_index, -1)
        if version not in self.versions:
            self._in_order.pop(version, None)
        elif in_order := self._in_order.get(version):
            in_order.remove(_rank(slot, allocation))


@dataclass(slots=True)
class ClassifiedAllocs(Generic[S]):
    """One job's allocations, without those that can no longer affect a plan."""

    slot_of: Callable[[Allocation], S] = field(compare=False)
    steady: dict[str, SteadyAllocs[S]] = field(default_factory=dict)  # by group
    # By group. They matter only to whatever fills their slot next.
    stopped: dict[str, BySlot[S]] = field(default_factory=dict)
    completed: dict[tuple[str, int], BySlot[S]] = field(default_factory=dict)  # by group, version
    # By ID: all the rest, and any second steady allocation in a slot.
    others: dict[str, Allocation] = field(default_factory=dict)
    # The number of live allocations, by the job's create index and modify index.
    live: dict[tuple[int, int], int] = field(default_factory=dict)
    ends: dict[str, int] = field(default_factory=dict, compare=False)  # no index is this high
    _seconds: dict[tuple[str, S], dict[str, None]] = field(default_factory=dict)  # their IDs

    def has_steady(self, group: str, version: int) -> bool:
        return group in self.steady and version in self.steady[group].versions

    def update(self, old: Allocation | None, new: Allocation | None) -> None:
        if old and new and self._stays_steady(old, new):  # as is usual
            self.steady[new.task_group].swap(self.slot_of(new), new)
            return
        if old and not _is_superseded(old):
            self._remove(old)
        if new and not _is_superseded(new):
            self._add(new)

    def _stays_steady(self, old: Allocation, new: Allocation) -> bool:
        is_same = (old.job_modify_index, old.create_index) == (
            new.job_modify_index,
            new.create_index,
        )
        return is_same and old.id not in self.others and _is_steady(old) and _is_steady(new)

    def _add(self, allocation: Allocation) -> None:
        group, slot = allocation.task_group, self.slot_of(allocation)
        if isinstance(slot, int) and slot >= self.ends.get(group, 0):
            self.ends[group] = slot + 1
        if allocation.is_live:
            add_count(self.live, (allocation.job_create_index, allocation.job_modify_index), 1)
        if _is_steady(allocation):
            steady = self.steady.get(group) or self.steady.setdefault(group, SteadyAllocs())
            if slot in steady.by_slot:
                self._seconds.setdefault((group, slot), {})[allocation.id] = None
                self.others[allocation.id] = allocation
            else:
                steady.add(slot, allocation)
        elif _is_stopped(allocation):
            _put(self.stopped, group, slot, allocation)
        elif _is_completed(allocation):
            _put(self.completed, (group, allocation.job_modify_index), slot, allocation)
        else:
            self.others[allocation.id] = allocation

    def _remove(self, allocation: Allocation) -> None:
        group, slot = allocation.task_group, self.slot_of(allocation)
        if allocation.is_live:
            add_count(self.live, (allocation.job_create_index, allocation.job_modify_index), -1)
        if _is_steady(allocation):
            self._remove_steady(group, slot, allocation.id)
        elif _is_stopped(allocation):
            _drop(self.stopped, group, slot, allocation)
        elif _is_completed(allocation):
            _drop(self.completed, (group, allocation.job_modify_index), slot, allocation)
        else:
            del self.others[allocation.id]

    def _remove_steady(self, group: str, slot: S, alloc_id: str) -> None:
        seconds = self._seconds.get((group, slot), {})
        if self.others.pop(alloc_id, None):
            del seconds[alloc_id]
        else:
            (steady := self.steady[group]).remove(slot)
            if seconds:
                steady.add(slot, self.others.pop(seconds.popitem()[0]))
            elif not steady.by_slot:
                del self.steady[group]
        if not seconds:
            self._seconds.pop((group, slot), None)


def by_index() -> ClassifiedAllocs[int]:
    return ClassifiedAllocs(attrgetter("index"))


def by_node() -> ClassifiedAllocs[str]:
    return ClassifiedAllocs(attrgetter("node_id"))


def _put(index: dict[K, BySlot[S]], key: K, slot: S, allocation: Allocation) -> None:
    index.setdefault(key, {}).setdefault(slot, {})[allocation.id] = allocation


def _drop(index: dict[K, BySlot[S]], key: K, slot: S, allocation: Allocation) -> None:
    del index[key][slot][allocation.id]
    if not index[key][slot]:
        del index[key][slot]
    if not index[key]:
        del index[key]


def _rank(slot: S, allocation: Allocation) -> tuple[int, int, str, S]:
    return allocation.index, allocation.create_index, allocation.id, slot


def _is_steady(allocation: Allocation) -> bool:
    if allocation.has_relapsed:
        return False
    return (
        allocation.desired_status == "run"
        and allocation.client_status in ("pending", "running")
        and not (allocation.returning or allocation.desired_transition.migrate)
        and not (allocation.is_canary or allocation.succeeds)
    )


def _is_stopped(allocation: Allocation) -> bool:
    """Whether it is no longer wanted, and no decision waits for a report about it."""
    return allocation.desired_status != "run" and not (
        allocation.silent_since or allocation.returning or allocation.is_canary
    )


def _is_completed(allocation: Allocation) -> bool:
    """Whether it has ended by itself, and nothing more has been asked of it."""
    asked = allocation.desired_transition
    return (
        (allocation.desired_status, allocation.client_status) == ("run", "complete")
        and not (allocation.silent_since or allocation.returning)
        and not (allocation.is_canary or allocation.succeeds)
        and not (asked.migrate or asked.force_reschedule)
    )


def _is_superseded(allocation: Allocation) -> bool:
    return bool(allocation.next_allocation) and _is_stopped(allocation)
