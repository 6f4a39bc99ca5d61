"""Chooses between a reconnected node's allocations and their replacements.

This stage runs first, so that the later ones never see an allocation that is `returning`.
"""

from collections import defaultdict
from collections.abc import Iterable

from steppe.model.allocation import Allocation
from steppe.model.job import TaskGroup
from steppe.model.policies import DisconnectStrategy
from steppe.scheduler.messages import alloc_label
from steppe.scheduler.pacing import PLACEMENT_COST, SCAN_COST
from steppe.scheduler.plan_builder import PlanBuilder
from steppe.scheduler.slots import slot_key
from steppe.scheduler.survivor import SurvivorPicker
from steppe.state.steps import Steps, slices

_STOPPED_ON_RECONNECT = "alloc not needed due to disconnected client reconnect"


def rivals(returning: Allocation, slot: Iterable[Allocation]) -> list[Allocation]:
    """The slot's other allocations with desired status "run", in any status and on any node."""
    return [each for each in slot if each.is_wanted and each.id != returning.id]


def reconcile_reconnected(builder: PlanBuilder, group: TaskGroup) -> Steps[None]:
    copies = builder.copies(group.name)
    if not (returning := [each for each in copies if each.returning]):
        return
    slots: dict[tuple[str, str], list[Allocation]] = defaultdict(list)
    for part in slices(copies):
        for each in part:
            slots[slot_key(builder, each)].append(each)
        yield from builder.pacer.spend(SCAN_COST * len(part))
    picker = SurvivorPicker(builder, group, (group.disconnect or DisconnectStrategy()).reconcile)
    for allocation in map(builder.current, returning):
        if not allocation.returning:
            continue  # already decided, along with another reconnected allocation of its slot
        others = rivals(allocation, map(builder.current, slots[slot_key(builder, allocation)]))
        if allocation.is_live:
            _keep_one(builder, picker, allocation, others)
        else:
            _drop_ended(builder, allocation, others)
        yield from builder.pacer.spend(PLACEMENT_COST)


def _keep_one(
    builder: PlanBuilder, picker: SurvivorPicker, returning: Allocation, others: list[Allocation]
) -> None:
    copies = [returning, *others]
    survivor, occasion = picker.pick(copies), f"When node {returning.node_name} reconnected"
    reasons = []
    for loser in (each for each in copies if each is not survivor):
        why = picker.why(survivor, loser)
        reasons.append(f"{occasion}, it was kept over {alloc_label(loser)}, because it {why}.")
        builder.stop(loser, _STOPPED_ON_RECONNECT, "")
        builder.edit(
            loser,
            f"{occasion}, it was stopped in favour of {alloc_label(survivor)}, which {why}.",
            next_allocation=loser.next_allocation or survivor.id,
        )
    reason = " ".join(reasons) or f"{occasion}, it was kept as the only copy."
    builder.edit(survivor, reason, returning=False, next_allocation="", followup_eval_id="")


def _drop_ended(builder: PlanBuilder, returning: Allocation, others: list[Allocation]) -> None:
    """Handle an allocation that ended while disconnected. It never displaces another.

    If the slot has no live allocation, the usual rules for rescheduling apply.
    """
    reason = f"When node {returning.node_name} reconnected, it had already ended"
    if live := [each for each in others if each.is_live]:
        builder.stop(returning, _STOPPED_ON_RECONNECT, "")
        reason += f", so {alloc_label(max(live, key=lambda each: each.create_index))} carries on"
    builder.edit(returning, f"{reason}.", returning=False, followup_eval_id="")
