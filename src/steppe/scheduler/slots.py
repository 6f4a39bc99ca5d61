"""Slots: the positions that a group has to fill, each with the allocations that have filled it.

A slot is an index below the group's count. In a system job, it is an index on one node. A canary
has its own slot beside the regular one of its index, until promotion merges the two.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import msgspec

from steppe.model.allocation import Allocation
from steppe.model.job import TaskGroup
from steppe.scheduler.pacing import EDIT_COST, SCAN_COST
from steppe.scheduler.plan_builder import PlanBuilder
from steppe.state.steps import Steps, slices

NOT_NEEDED = "alloc not needed due to job update"


class Slot(msgspec.Struct, frozen=True, gc=False):
    """One position in a group, with its present and past allocations."""

    copies: Sequence[Allocation]  # in any state
    number: int = 0
    node_id: str = ""  # in a system job
    canary: bool = False


def slot_key(builder: PlanBuilder, allocation: Allocation) -> tuple[str, str]:
    """A key that is equal for all allocations of one slot, replacements included."""
    if builder.is_system:
        return allocation.name, allocation.node_id
    beside = allocation.deployment_id if allocation.is_canary else allocation.succeeds
    return allocation.name, beside


def is_reachable(allocation: Allocation) -> bool:
    """Whether the allocation is live and its node is connected."""
    return allocation.is_live and allocation.client_status != "unknown"


def regular_slots(builder: PlanBuilder, group: TaskGroup) -> Steps[tuple[Iterator[Slot], range]]:
    """The group's slots, except canary slots and skipped ones. Successors are in none.

    The indexes past the last one that has an allocation come as a range, as they may be many.
    """
    by_node: dict[str, dict[int, list[Allocation]]] = defaultdict(dict)
    for part in slices(builder.copies(group.name)):
        for each in part:
            if builder.is_system or not (each.is_canary or each.succeeds):
                found = by_node[each.node_id if builder.is_system else ""]
                found.setdefault(each.index, []).append(each)
        yield from builder.pacer.spend(SCAN_COST * len(part))
    skipped = builder.skipped.get(group.name)
    if builder.is_system:
        nodes = skipped.unskipped if skipped else builder.candidates(group).nodes
        slots = (
            Slot(by_node[node_id].get(index, ()), index, node_id)
            # Sorted, since the first nodes may use up a quota or a `distinct_property`.
            for node_id in sorted({*nodes, *by_node})
            for index in range(group.count)
        )
        return slots, range(0)
    copies, start = by_node[""], skipped.end if skipped else 0
    end = max(start, max(copies, default=-1) + 1)
    indexes = chain(skipped.unskipped if skipped else (), range(start, end))
    slots = (Slot(copies.get(index, ()), index) for index in indexes if index < group.count)
    return slots, range(end, group.count)


def canary_slots(
    builder: PlanBuilder, group: TaskGroup, wanted: int, outdated: Iterable[Allocation]
) -> list[Slot]:
    """The deployment's canary slots: existing ones, then the indexes of outdated allocations."""
    assert builder.deployment
    own = builder.deployment.id
    found = _by_index(
        each for each in builder.copies(group.name) if each.is_canary and each.deployment_id == own
    )
    indexes = dict.fromkeys([*sorted(found), *(each.index for each in outdated), *range(wanted)])
    return [Slot(found.get(index, ()), index, canary=True) for index in list(indexes)[:wanted]]


def stop_surplus(builder: PlanBuilder) -> Steps[None]:
    """Stop every allocation whose slot is gone."""
    groups = {group.name: group for group in builder.job.task_groups}
    for part in slices(builder.stored):
        edits = builder.edits
        for each in map(builder.current, part):
            if each.is_wanted and (why := _why_surplus(builder, groups.get(each.task_group), each)):
                builder.stop(each, NOT_NEEDED, f"It was stopped because {why}.")
        yield from builder.pacer.spend(SCAN_COST * len(part) + EDIT_COST * (builder.edits - edits))


def _why_surplus(
    builder: PlanBuilder, group: TaskGroup | None, allocation: Allocation
) -> str | None:
    if not builder.owns(allocation):
        return "its job was purged"
    if builder.job.stop:
        return "its job was stopped"
    if not group:
        return f"version {builder.job.version} of the job no longer has its group"
    if allocation.is_canary and not builder.is_system:
        deployment = builder.deployment
        on_trial = deployment and deployment.is_active and deployment.id == allocation.deployment_id
        return None if on_trial else "its deployment ended before it was promoted from canary"
    if allocation.index >= group.count:
        return f"its group's count is now {group.count}"
    if builder.is_system:
        node = builder.state.nodes.get(allocation.node_id)
        if not node or (
            allocation.is_live and not builder.feasibility(builder.job, group).allows(node)
        ):
            return f"node {allocation.node_name} no longer meets the job's constraints"
    return None


def _by_index(allocations: Iterable[Allocation]) -> dict[int, list[Allocation]]:
    found: dict[int, list[Allocation]] = defaultdict(list)
    for each in allocations:
        found[each.index].append(each)
    return found
