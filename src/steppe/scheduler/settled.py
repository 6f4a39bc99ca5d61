"""Setting aside the slots that a plan can leave alone, so that it never looks at them."""

from heapq import nsmallest
from itertools import filterfalse
from typing import NamedTuple

from steppe.jobspec.changes import needs_replacement
from steppe.model.allocation import Allocation
from steppe.model.job import Job, TaskGroup
from steppe.state.counts import shift
from steppe.state.rosters import Roster, Steady
from steppe.state.tables import State


class Settled(NamedTuple):
    """A group's slots that hold one steady copy and nothing else."""

    on_node: dict[str, int]  # how many
    open_indexes: list[int]  # the rest
    outdated: int  # how many of them wait for their turn in a rollout


class TooMuchSetAside(Exception):
    """The rollout could go beyond the copies that were next in line."""


def sift(state: State, job: Job) -> tuple[list[Allocation], dict[str, Settled]] | None:
    """The allocations to look at, and by group what was set aside. None if all must be seen."""
    roster = state.rosters[job.key]
    # A system job's slots come and go with the nodes.
    if not roster.steady or job.type not in ("service", "batch") or job.stop or job.is_template:
        return None
    earlier = [version for _, version in roster.live if version != job.job_modify_index]
    if earlier and not _is_plain_rollout(state, job, earlier):
        return None
    unsettled, settled = list(roster.others.values()), {}
    for group in job.task_groups:
        new = roster.steady.get((job.job_modify_index, group.name)) or Steady()
        old = (roster.steady.get((earlier[0], group.name)) if earlier else None) or Steady()
        doubted = _doubted(roster, group, new, old, is_rolling=bool(earlier))
        settled[group.name] = _set_aside(group, new, old, doubted, unsettled)
    return unsettled, settled


def _is_plain_rollout(state: State, job: Job, earlier: list[int]) -> bool:
    """From one earlier version, all of whose copies are to be replaced, a few at a time."""
    old = state.job_versions[(*job.key, earlier[0])]
    names = {name for version, name in state.rosters[job.key].steady if version == earlier[0]}
    paced = {each.name for each in job.task_groups if each.update and each.update.max_parallel}
    return (
        len(earlier) == 1
        and old.create_index == job.create_index
        and names <= paced
        and all(needs_replacement(old, job, name) for name in names)
    )


def _doubted(
    roster: Roster, group: TaskGroup, new: Steady, old: Steady, *, is_rolling: bool
) -> set[int]:
    doubted = {each.index for each in roster.others.values() if each.task_group == group.name}
    for held in (new.by_index, old.by_index):
        if held and max(held) >= group.count:
            doubted.update(index for index in held if index >= group.count)
    if is_rolling and group.update:
        doubted |= new.unproven | old.unproven | (new.by_index.keys() & old.by_index.keys())
        next_in_line = group.update.max_parallel + group.update.canary + 1
        doubted.update(nsmallest(next_in_line, old.by_index.keys() - doubted))
    return doubted


def _set_aside(
    group: TaskGroup, new: Steady, old: Steady, doubted: set[int], unsettled: list[Allocation]
) -> Settled:
    on_node = new.on_node.copy()
    for node_id, copies in old.on_node.items():
        shift(on_node, node_id, copies)
    for held in (old.by_index, new.by_index):
        for allocation in filter(None, map(held.get, sorted(doubted))):
            unsettled.append(allocation)
            shift(on_node, allocation.node_id, -1)
    vacant = filterfalse(new.by_index.__contains__, range(group.count))
    unheld = doubted.union(filterfalse(old.by_index.__contains__, vacant))
    outdated = len(old.by_index) - len(doubted & old.by_index.keys())
    return Settled(on_node, sorted(index for index in unheld if index < group.count), outdated)
