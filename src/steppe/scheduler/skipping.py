"""A shortcut for large jobs: finds the slots that need no change, so that a plan can skip them."""

from collections.abc import Callable, Mapping
from itertools import filterfalse, islice
from typing import Any, NamedTuple, TypeAlias

from steppe.jobspec.changes import needs_replacement
from steppe.model.allocation import Allocation
from steppe.model.job import Job, TaskGroup
from steppe.model.node import Node
from steppe.scheduler.feasibility import feasibility_of
from steppe.state.classified_allocs import ClassifiedAllocs, S, SteadyAllocs
from steppe.state.counts import add_count
from steppe.state.tables import State


class SkippedSlots(NamedTuple):
    """A summary of a group's skipped slots. All that runs in each is one steady allocation."""

    total: int
    on_node: dict[str, int]  # how many skipped allocations each node has
    unskipped: list[Any]  # the other slots: indexes or, in a system job, the IDs of nodes
    outdated: int  # how many skipped allocations still run the earlier version


Split: TypeAlias = tuple[list[Allocation], dict[str, SkippedSlots]]  # those to examine; by group


class FullPassNeeded(Exception):
    """The rollout could update allocations that were skipped, so plan again without skipping."""


def split_steady(state: State, job: Job) -> Split | None:
    """For a service or batch job. None if nothing can be skipped."""

    def doubtful(group: TaskGroup, steady: SteadyAllocs[int], examined: set[int]) -> set[int]:
        known = len(steady.by_slot) + sum(each not in steady.by_slot for each in examined)
        if known - sum(each >= group.count for each in examined) == group.count:
            return set()
        return set(filterfalse(steady.by_slot.__contains__, range(group.count)))

    return _split(state, job, state.classified_allocs[job.key], doubtful)


def split_steady_system(
    state: State, job: Job, candidates: Callable[[TaskGroup], Mapping[str, Node]]
) -> Split | None:
    """For a system job, whose slots come and go with the nodes."""
    deployment = state.latest_deployment(job.key)
    if deployment and deployment.job_modify_index != job.job_modify_index:
        deployment = None
    for group in job.task_groups:
        # A new deployment takes its number of canaries from all allocations.
        if group.count != 1 or (group.update and group.update.canary and not deployment):
            return None
    classified = state.classified_system_allocs[job.key]
    is_at_rest = deployment is not None and not deployment.is_active
    is_at_rest |= not any(each.update and each.update.max_parallel for each in job.task_groups)

    def doubtful(group: TaskGroup, steady: SteadyAllocs[str], _: set[str]) -> set[str]:
        feasible, allows = candidates(group), feasibility_of(job, group).allows

        def may_stay(node_id: str) -> bool:
            """A node that only takes no new work, as in a drain, keeps what it has."""
            held, node = steady.by_slot.get(node_id), state.nodes.get(node_id)
            is_current = held and held.job_modify_index == job.job_modify_index
            return bool(is_at_rest and is_current and node and allows(node))

        return set(filterfalse(may_stay, set(steady.by_slot).symmetric_difference(feasible)))

    return _split(state, job, classified, doubtful)


def _split(
    state: State,
    job: Job,
    classified: ClassifiedAllocs[S],
    doubtful: Callable[[TaskGroup, SteadyAllocs[S], set[S]], set[S]],
) -> Split | None:
    """`doubtful` gives further slots that need a look, such as the empty ones."""
    if not classified.steady or job.stop or job.is_template:
        return None
    earlier = [version for _, version in classified.live if version != job.job_modify_index]
    if earlier and not _is_simple_rollout(state, job, classified, earlier):
        return None
    to_examine, skipped = list(classified.others.values()), {}
    for group in job.task_groups:
        steady = classified.steady.get(group.name) or SteadyAllocs()
        others = (each for each in classified.others.values() if each.task_group == group.name)
        examined = {*map(classified.slot_of, others), *steady.beyond(group.count)}
        examined |= doubtful(group, steady, examined)
        if earlier and group.update:
            examined |= steady.unproven
            in_line = filterfalse(examined.__contains__, steady.in_update_order(earlier[0]))
            examined |= set(islice(in_line, group.update.max_parallel + group.update.canary + 1))
        slots = sorted(examined)
        to_examine += (held := list(filter(None, map(steady.by_slot.get, slots))))
        for slot in slots if classified.stopped else ():
            to_examine += classified.stopped.get((group.name, slot), {}).values()
        skipped[group.name] = _summary(steady, slots, held, earlier)
    return to_examine, skipped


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


def _summary(
    steady: SteadyAllocs[S], examined: list[S], held: list[Allocation], earlier: list[int]
) -> SkippedSlots:
    """`held` has the steady allocations of the examined slots."""
    on_node = steady.on_node.copy()
    for each in held:
        add_count(on_node, each.node_id, -1)
    outdated = sum(steady.versions.get(version, 0) for version in earlier)
    outdated -= sum(each.job_modify_index in earlier for each in held)
    return SkippedSlots(len(steady.by_slot) - len(held), on_node, examined, outdated)
