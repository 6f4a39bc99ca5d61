"""The places that a group has to fill, and the allocations that have been in each.

A slot is an index below the group's count, and in a system job, on one node. A canary has a slot
of its own beside the regular one of its index, until promotion merges the two.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from steppe.model.allocation import Allocation
from steppe.model.job import TaskGroup
from steppe.scheduler.draft import Draft
from steppe.scheduler.pace import EDIT, GLANCE
from steppe.state.steps import Steps, slices

NOT_NEEDED = "alloc not needed due to job update"


class Slot(msgspec.Struct, frozen=True, gc=False):
    copies: Sequence[Allocation]  # in any state
    number: int = 0
    node_id: str = ""  # in a system job
    canary: bool = False


def slot_key(draft: Draft, allocation: Allocation) -> tuple[str, str]:
    """Equal for the allocations of one slot. A replacement keeps it, along the whole chain."""
    if draft.per_node:
        return allocation.name, allocation.node_id
    return allocation.name, allocation.deployment_id if allocation.is_canary else ""


def is_reachable(allocation: Allocation) -> bool:
    """Wanted, unfinished, and on a node that answers."""
    return allocation.is_live and allocation.client_status != "unknown"


def regular_slots(draft: Draft, group: TaskGroup) -> Steps[Iterator[Slot]]:
    """But for those that are settled."""
    by_node: dict[str, dict[int, list[Allocation]]] = defaultdict(dict)
    for part in slices(draft.copies(group.name)):
        for each in part:
            if draft.per_node or not each.is_canary:
                found = by_node[each.node_id if draft.per_node else ""]
                found.setdefault(each.index, []).append(each)
        yield from draft.pace.spend(GLANCE * len(part))
    settled = draft.settled.get(group.name)
    indexes = settled.open_indexes if settled else range(group.count)
    # Sorted, since the first nodes may use up a quota or a `distinct_property`.
    node_ids = sorted(draft.survey(group).nodes | by_node) if draft.per_node else [""]
    return (
        Slot(by_node[node_id].get(index, ()), index, node_id)
        for node_id in node_ids
        for index in indexes
    )


def canary_slots(
    draft: Draft, group: TaskGroup, wanted: int, outdated: Iterable[Allocation]
) -> list[Slot]:
    """Those that have had a canary, and then new ones, beside outdated copies if possible."""
    assert draft.deployment
    own = draft.deployment.id
    found = _by_index(
        each for each in draft.copies(group.name) if each.is_canary and each.deployment_id == own
    )
    indexes = dict.fromkeys([*sorted(found), *(each.index for each in outdated), *range(wanted)])
    return [Slot(found.get(index, ()), index, canary=True) for index in list(indexes)[:wanted]]


def stop_surplus(draft: Draft) -> Steps[None]:
    """Stop every allocation whose slot is gone."""
    groups = {group.name: group for group in draft.job.task_groups}
    for part in slices(draft.stored):
        edits = draft.edits
        for each in map(draft.current, part):
            if each.is_wanted and (why := _why_surplus(draft, groups.get(each.task_group), each)):
                draft.stop(each, NOT_NEEDED, f"It was stopped because {why}.")
        yield from draft.pace.spend(GLANCE * len(part) + EDIT * (draft.edits - edits))


def _why_surplus(draft: Draft, group: TaskGroup | None, allocation: Allocation) -> str | None:
    if not draft.owns(allocation):
        return "its job was purged"
    if draft.job.stop:
        return "its job was stopped"
    if not group:
        return f"version {draft.job.version} of the job no longer has its group"
    if allocation.is_canary and not draft.per_node:
        deployment = draft.deployment
        on_trial = deployment and deployment.is_active and deployment.id == allocation.deployment_id
        return None if on_trial else "its deployment ended before it was promoted from canary"
    if allocation.index >= group.count:
        return f"its group's count is now {group.count}"
    if draft.per_node:
        node = draft.state.nodes.get(allocation.node_id)
        if not node or (
            allocation.is_live and not draft.feasibility(draft.job, group).allows(node)
        ):
            return f"node {allocation.node_name} no longer meets the job's constraints"
    return None


def _by_index(allocations: Iterable[Allocation]) -> dict[int, list[Allocation]]:
    found: dict[int, list[Allocation]] = defaultdict(list)
    for each in allocations:
        found[each.index].append(each)
    return found
