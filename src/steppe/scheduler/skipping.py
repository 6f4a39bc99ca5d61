"""A shortcut for large jobs: finds the slots that need no change, so that a plan can skip them."""

from heapq import nsmallest
from itertools import filterfalse
from typing import NamedTuple

from steppe.jobspec.changes import needs_replacement
from steppe.model.allocation import Allocation
from steppe.model.job import Job, TaskGroup
from steppe.state.classified_allocs import ClassifiedAllocs, SteadyAllocs
from steppe.state.counts import add_count
from steppe.state.tables import State


class SkippedSlots(NamedTuple):
    """A summary of a group's skipped slots. Each holds one steady allocation and nothing else."""

    on_node: dict[str, int]  # how many skipped allocations each node has
    open_indexes: list[int]  # the slots that are not skipped
    outdated: int  # how many skipped allocations still run the earlier version


class FullPassNeeded(Exception):
    """The rollout could update allocations that were skipped, so plan again without skipping."""


def split_steady(state: State, job: Job) -> tuple[list[Allocation], dict[str, SkippedSlots]] | None:
    """The allocations to examine, and each group's skipped slots. None if none can be skipped."""
    classified = state.classified_allocs[job.key]
    # A system job's slots come and go with the nodes.
    if not classified.steady or job.type not in ("service", "batch") or job.stop or job.is_template:
        return None
    earlier = [version for _, version in classified.live if version != job.job_modify_index]
    if earlier and not _is_simple_rollout(state, job, earlier):
        return None
    to_examine, skipped = list(classified.others.values()), {}
    for group in job.task_groups:
        new = classified.steady.get((job.job_modify_index, group.name)) or SteadyAllocs()
        old = (
            classified.steady.get((earlier[0], group.name)) if earlier else None
        ) or SteadyAllocs()
        examined = _indexes_to_examine(classified, group, new, old, is_rolling=bool(earlier))
        skipped[group.name] = _skip(group, new, old, examined, to_examine)
    return to_examine, skipped


def _is_simple_rollout(state: State, job: Job, earlier: list[int]) -> bool:
    """Whether there is one earlier version, replaced destructively under `max_parallel`."""
    old = state.job_versions[(*job.key, earlier[0])]
    names = {
        name for version, name in state.classified_allocs[job.key].steady if version == earlier[0]
    }
    paced = {each.name for each in job.task_groups if each.update and each.update.max_parallel}
    return (
        len(earlier) == 1
        and old.create_index == job.create_index
        and names <= paced
        and all(needs_replacement(old, job, name) for name in names)
    )


def _indexes_to_examine(
    classified: ClassifiedAllocs,
    group: TaskGroup,
    new: SteadyAllocs,
    old: SteadyAllocs,
    *,
    is_rolling: bool,
) -> set[int]:
    """The indexes that may need a change: unsteady, beyond the count, or next in the rollout."""
    examined = {each.index for each in classified.others.values() if each.task_group == group.name}
    for held in (new.by_index, old.by_index):
        if held and max(held) >= group.count:
            examined.update(index for index in held if index >= group.count)
    if is_rolling and group.update:
        examined |= new.unproven | old.unproven | (new.by_index.keys() & old.by_index.keys())
        next_in_line = group.update.max_parallel + group.update.canary + 1
        examined.update(nsmallest(next_in_line, old.by_index.keys() - examined))
    return examined


def _skip(
    group: TaskGroup,
    new: SteadyAllocs,
    old: SteadyAllocs,
    examined: set[int],
    to_examine: list[Allocation],
) -> SkippedSlots:
    """Summarise the skipped slots, and append the allocations of the others to `to_examine`."""
    on_node = new.on_node.copy()
    for node_id, copies in old.on_node.items():
        add_count(on_node, node_id, copies)
    for held in (old.by_index, new.by_index):
        for allocation in filter(None, map(held.get, sorted(examined))):
            to_examine.append(allocation)
            add_count(on_node, allocation.node_id, -1)
    vacant = filterfalse(new.by_index.__contains__, range(group.count))
    unheld = examined.union(filterfalse(old.by_index.__contains__, vacant))
    outdated = len(old.by_index) - len(examined & old.by_index.keys())
    return SkippedSlots(on_node, sorted(index for index in unheld if index < group.count), outdated)
