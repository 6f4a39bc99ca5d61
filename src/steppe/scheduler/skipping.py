"""A shortcut for large jobs: finds the slots that need no change, so that a plan can skip them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import filterfalse, islice
from typing import Any, NamedTuple, TypeAlias

from steppe.jobspec.changes import needs_replacement
from steppe.model.allocation import Allocation
from steppe.model.job import Job, TaskGroup
from steppe.scheduler.distinct import DistinctConstraints
from steppe.scheduler.feasibility import CandidateNodes, feasibility_of
from steppe.scheduler.mismatched_nodes import mismatched_nodes
from steppe.state.classified_allocs import BySlot, ClassifiedAllocs, S, SteadyAllocs
from steppe.state.counts import add_count
from steppe.state.tables import State


class SkippedSlots(NamedTuple):
    """A summary of a group's skipped slots: each has one steady allocation, or its work is done."""

    total: int  # of the steady allocations
    on_node: dict[str, int]  # how many of those each node has. Empty if no placement asks
    unskipped: list[Any]  # the other slots: indexes or, in a system job, the IDs of nodes
    outdated: int  # how many skipped allocations still run the earlier version
    end: int  # indexes from this one on have no allocation, and are left out of `unskipped`


Split: TypeAlias = tuple[list[Allocation], dict[str, SkippedSlots]]  # those to examine; by group


class FullPassNeeded(Exception):
    """The rollout could update allocations that were skipped, so plan again without skipping."""


def split_steady(state: State, job: Job) -> Split | None:
    """For a service or batch job. None if nothing can be skipped."""
    classified = state.classified_allocs[job.key]

    def doubtful(group: TaskGroup, steady: SteadyAllocs[int], examined: set[int]) -> set[int]:
        held, done = steady.by_slot, _done(job, classified, group.name)
        end = min(classified.ends.get(group.name, 0), group.count)
        unexamined = (len(each) - sum(map(each.__contains__, examined)) for each in (held, done))
        if sum(unexamined) + sum(each < end for each in examined) == end:
            return set()
        return set(filterfalse(held.__contains__, filterfalse(done.__contains__, range(end))))

    return _split(state, job, classified, doubtful)


def split_steady_system(
    state: State, job: Job, candidates: Callable[[TaskGroup], CandidateNodes]
) -> Split | None:
    """For a system job, whose slots come and go with the nodes."""
    deployment = state.current_deployment(job)
    for group in job.task_groups:
        # A new deployment takes its number of canaries from all allocations.
        if group.count != 1 or (group.update and group.update.canary and not deployment):
            return None

    def doubtful(group: TaskGroup, steady: SteadyAllocs[str], examined: set[str]) -> set[str]:
        feasibility = feasibility_of(job, group)
        return mismatched_nodes(state, job, feasibility, candidates(group), steady, examined)

    return _split(state, job, state.classified_system_allocs[job.key], doubtful)


def _split(
    state: State,
    job: Job,
    classified: ClassifiedAllocs[S],
    doubtful: Callable[[TaskGroup, SteadyAllocs[S], set[S]], set[S]],
) -> Split | None:
    """`doubtful` gives further slots that need a look, such as the empty ones."""
    if not (classified.steady or classified.completed) or job.stop or job.is_template:
        return None
    earlier = [version for _, version in classified.live if version != job.job_modify_index]
    if earlier and not _is_simple_rollout(state, job, classified, earlier):
        return None
    to_examine, skipped = list(classified.others.values()), {}
    needs_counts = _weighs_other_nodes(job)
    for (name, _), by_slot in classified.completed.items():
        if by_slot is not _done(job, classified, name):
            to_examine += _in_slots(by_slot, by_slot)
    unsettled: dict[str, set[S]] = defaultdict(set)
    for each in to_examine:
        unsettled[each.task_group].add(classified.slot_of(each))
    for group in job.task_groups:
        name = group.name
        steady, done = classified.steady.get(name) or SteadyAllocs(), _done(job, classified, name)
        examined = unsettled[name].union(steady.beyond(group.count))
        examined |= done.keys() & steady.by_slot.keys()
        examined |= doubtful(group, steady, examined)
        if earlier and group.update:
            examined |= steady.unproven
            in_line = filterfalse(examined.__contains__, steady.in_update_order(earlier[0]))
            examined |= set(islice(in_line, group.update.max_parallel + group.update.canary + 1))
        slots = sorted(examined)
        to_examine += (held := list(filter(None, map(steady.by_slot.get, slots))))
        to_examine += _in_slots(done, slots) + _in_slots(classified.stopped.get(name, {}), slots)
        outdated = sum(steady.versions.get(version, 0) for version in earlier)
        skipped[name] = SkippedSlots(
            total=len(steady.by_slot) - len(held),
            on_node=_by_node_without(steady, held) if needs_counts else {},
            unskipped=slots,
            outdated=outdated - sum(each.job_modify_index in earlier for each in held),
            end=classified.ends.get(name, 0),
        )
    return to_examine, skipped


def _done(job: Job, classified: ClassifiedAllocs[S], group: str) -> BySlot[S]:
    """The slots of a batch job whose work is done."""
    return classified.completed.get((group, job.job_modify_index), {}) if job.is_batch else {}


def _in_slots(by_slot: BySlot[S], slots: Iterable[S]) -> list[Allocation]:
    return [each for held in filter(None, map(by_slot.get, slots)) for each in held.values()]


def _is_simple_rollout(
    state: State, job: Job, classified: ClassifiedAllocs[S], earlier: list[int]
) -> bool:
    """Whether there is one earlier version, replaced destructively under `max_parallel`."""
    old = state.job_versions[(*job.key, earlier[0])]
    names = {name for name in classified.steady if classified.has_steady(name, earlier[0])}
    paced = {each.name for each in job.task_groups if each.update and each.update.max_parallel}
    return (
        len(earlier) == 1
        and old.create_index == job.create_index
        and names <= paced
        and all(needs_replacement(old, job, name) for name in names)
    )


def _weighs_other_nodes(job: Job) -> bool:
    """A system job's placement is for one node. Only some rules compare that with the others."""
    if job.type != "system" or job.spreads:
        return True
    return any(each.spreads or DistinctConstraints(job, each) for each in job.task_groups)


def _by_node_without(steady: SteadyAllocs[S], examined: list[Allocation]) -> dict[str, int]:
    on_node = steady.on_node.copy()
    for each in examined:
        add_count(on_node, each.node_id, -1)
    return on_node
