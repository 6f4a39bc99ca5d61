"""Classifies a job's allocations as steady, or as needing the scheduler's attention.

It lets the scheduler replace one copy of a large job without looking at each of the others. A
*slot* is an allocation's index or, for a system job, the ID of its node.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Generic, TypeVar

from sortedcontainers import SortedList

from steppe.model.allocation import Allocation
from steppe.state.counts import add_count

S = TypeVar("S", bound=int | str)


@dataclass(slots=True)
class SteadyAllocs(Generic[S]):
    """A group's steady allocations, one to a slot: live, reachable, and not asked to move."""

    by_slot: dict[S, Allocation] = field(default_factory=dict)
    on_node: dict[str, int] = field(default_factory=dict)
    versions: dict[int, int] = field(default_factory=dict)  # how many have each job modify index
    unproven: set[S] = field(default_factory=set)  # not yet running and healthy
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
    # By group and slot, and then by ID. They matter only to whatever fills their slot next.
    stopped: dict[tuple[str, S], dict[str, Allocation]] = field(default_factory=dict)
    # By ID: those that are neither steady nor stopped, and any second steady one in a slot.
    others: dict[str, Allocation] = field(default_factory=dict)
    # The number of live allocations, by the job's create index and modify index.
    live: dict[tuple[int, int], int] = field(default_factory=dict)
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
        if _is_stopped(allocation):
            key = allocation.task_group, self.slot_of(allocation)
            self.stopped.setdefault(key, {})[allocation.id] = allocation
            return
        if allocation.is_live:
            add_count(self.live, (allocation.job_create_index, allocation.job_modify_index), 1)
        if _is_steady(allocation):
            group = allocation.task_group
            steady = self.steady.get(group) or self.steady.setdefault(group, SteadyAllocs())
            if (slot := self.slot_of(allocation)) not in steady.by_slot:
                steady.add(slot, allocation)
                return
            self._seconds.setdefault((group, slot), {})[allocation.id] = None
        self.others[allocation.id] = allocation

    def _remove(self, allocation: Allocation) -> None:
        if allocation.is_live:
            add_count(self.live, (allocation.job_create_index, allocation.job_modify_index), -1)
        group, slot = allocation.task_group, self.slot_of(allocation)
        if _is_stopped(allocation):
            del self.stopped[group, slot][allocation.id]
            if not self.stopped[group, slot]:
                del self.stopped[group, slot]
            return
        seconds = self._seconds.get((group, slot), {})
        if self.others.pop(allocation.id, None):
            seconds.pop(allocation.id, None)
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


def _is_superseded(allocation: Allocation) -> bool:
    return bool(allocation.next_allocation) and _is_stopped(allocation)
