"""Sorts the live allocations of earlier job versions into in-place and destructive updates."""

from typing import NamedTuple

from steppe.model.allocation import Allocation
from steppe.model.job import TaskGroup
from steppe.scheduler.distinct import DistinctConstraints
from steppe.scheduler.pacing import SCAN_COST
from steppe.scheduler.plan_builder import PlanBuilder
from steppe.state.steps import Steps, slices


class OutdatedAllocs(NamedTuple):
    in_place: list[Allocation]
    destructive: list[Allocation]  # in the order in which to replace them


def needs_destructive_update(
    builder: PlanBuilder, group: TaskGroup, allocation: Allocation
) -> bool:
    if builder.is_current(allocation):
        return False
    if builder.must_replace(allocation):
        return True
    feasibility, node = (
        builder.feasibility(builder.job, group),
        builder.state.nodes.get(allocation.node_id),
    )
    return node is None or not feasibility.allows(node) or bool(feasibility.blockers)


def find_outdated(builder: PlanBuilder, group: TaskGroup) -> Steps[OutdatedAllocs]:
    old: list[tuple[int, int, str, Allocation]] = []
    for part in slices(builder.copies(group.name)):
        stale = (each for each in part if not builder.is_current(each) and each.is_live)
        old += [(each.index, each.create_index, each.id, each) for each in stale]
        yield from builder.pacer.spend(SCAN_COST * len(part))
    if not old:
        return OutdatedAllocs([], [])
    nodes, distinct = builder.state.nodes, DistinctConstraints(builder.job, group)
    for each in builder.own_allocations() if distinct else ():
        if _counts_as_distinct(each) and builder.is_current(each):
            distinct.add(each.task_group, nodes[each.node_id])
    in_place: list[Allocation] = []
    idle: list[Allocation] = []
    serving: list[Allocation] = []
    for *_, each in sorted(old):
        if needs_destructive_update(builder, group, each) or distinct.violation(
            nodes[each.node_id]
        ):
            (serving if each.client_status == "running" and each.healthy else idle).append(each)
        else:
            in_place.append(each)
            distinct.add(group.name, nodes[each.node_id], int(_counts_as_distinct(each)))
        if builder.pacer.should_yield(SCAN_COST):
            yield
    # Unhealthy ones first: replacing them costs no capacity.
    return OutdatedAllocs(in_place, idle + serving)


def _counts_as_distinct(allocation: Allocation) -> bool:
    """False for a replaced allocation on a disconnected node: only its replacement counts."""
    return allocation.is_live and not allocation.next_allocation
