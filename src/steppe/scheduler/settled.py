"""Setting aside the slots that a plan can leave alone, so that it never looks at them."""

from itertools import filterfalse
from typing import NamedTuple

from steppe.model.allocation import Allocation
from steppe.model.job import Job
from steppe.state.counts import shift
from steppe.state.rosters import Roster, Steady
from steppe.state.tables import State


class Settled(NamedTuple):
    """A group's slots that hold one steady copy of the current version, and nothing else."""

    on_node: dict[str, int]  # how many
    open_indexes: list[int]  # the rest


def sift(state: State, job: Job) -> tuple[list[Allocation], dict[str, Settled]]:
    """The allocations to look at, and by group what was set aside."""
    roster = state.rosters[job.key]
    if not roster.steady or not _is_uniform(roster, job):
        return list(state.allocations_of_job[job.key]), {}
    unsettled, settled = list(roster.others.values()), {}
    for group in job.task_groups:
        if steady := roster.steady.get((job.job_modify_index, group.name)):
            doubted = {e.index for e in roster.others.values() if e.task_group == group.name}
            settled[group.name] = _set_aside(steady, group.count, doubted, unsettled)
    return unsettled, settled


def _is_uniform(roster: Roster, job: Job) -> bool:
    """A rollout weighs copies against each other, and a system job's slots come with the nodes."""
    return (
        job.type in ("service", "batch")
        and not (job.stop or job.is_template)
        and all(each == job.job_modify_index for _, each in roster.live)
    )


def _set_aside(
    steady: Steady, count: int, doubted: set[int], unsettled: list[Allocation]
) -> Settled:
    held, on_node = steady.by_index, steady.on_node.copy()
    vacant = set(filterfalse(held.__contains__, range(count)))
    if len(held) + len(vacant) > count:  # as when a canary beyond the count was promoted
        doubted |= {index for index in held if index >= count}
    for allocation in filter(None, map(held.get, sorted(doubted))):
        unsettled.append(allocation)
        shift(on_node, allocation.node_id, -1)
    return Settled(on_node, sorted(index for index in vacant | doubted if index < count))
