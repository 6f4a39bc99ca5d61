"""Which live copies of an earlier version can follow the job in place, and which cannot."""

from typing import NamedTuple

from steppe.model.allocation import Allocation
from steppe.model.job import TaskGroup
from steppe.scheduler.distinct import Distinct
from steppe.scheduler.draft import Draft
from steppe.scheduler.pace import GLANCE
from steppe.state.steps import Steps, slices


class Outdated(NamedTuple):
    in_place: list[Allocation]
    destructive: list[Allocation]  # in the order in which to replace them


def needs_destructive_update(draft: Draft, group: TaskGroup, allocation: Allocation) -> bool:
    if draft.is_current(allocation):
        return False
    if draft.runs_other_tasks(allocation):
        return True
    feasibility, node = (
        draft.feasibility(draft.job, group),
        draft.state.nodes.get(allocation.node_id),
    )
    return node is None or not feasibility.allows(node) or bool(feasibility.blockers)


def find_outdated(draft: Draft, group: TaskGroup) -> Steps[Outdated]:
    old: list[tuple[int, int, str, Allocation]] = []
    for part in slices(draft.copies(group.name)):
        stale = (each for each in part if not draft.is_current(each) and each.is_live)
        old += [(each.index, each.create_index, each.id, each) for each in stale]
        yield from draft.pace.spend(GLANCE * len(part))
    if not old:
        return Outdated([], [])
    nodes, distinct = draft.state.nodes, Distinct(draft.job, group)
    for each in draft.own() if distinct else ():
        if _counts(each) and draft.is_current(each):
            distinct.add(each.task_group, nodes[each.node_id])
    in_place: list[Allocation] = []
    idle: list[Allocation] = []
    serving: list[Allocation] = []
    for *_, each in sorted(old):
        if needs_destructive_update(draft, group, each) or distinct.refusal(nodes[each.node_id]):
            (serving if each.client_status == "running" and each.healthy else idle).append(each)
        else:
            in_place.append(each)
            distinct.add(group.name, nodes[each.node_id], int(_counts(each)))
        if draft.pace.is_due(GLANCE):
            yield
    return Outdated(in_place, idle + serving)  # replacing one that does not serve costs nothing


def _counts(allocation: Allocation) -> bool:
    """A silent copy and its replacement are one."""
    return allocation.is_live and not allocation.next_allocation
