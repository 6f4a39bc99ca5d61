"""Reconciles one group: stops what must migrate, fills empty slots, and updates old versions."""

from collections.abc import Iterable
from itertools import chain
from operator import length_hint

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.job import TaskGroup
from steppe.model.metrics import AllocMetric
from steppe.scheduler.empty_slots import EmptySlotFiller
from steppe.scheduler.messages import alloc_label, failure_reasons, pluralize
from steppe.scheduler.outdated import find_outdated
from steppe.scheduler.pacing import EDIT_COST, SCAN_COST
from steppe.scheduler.placement import PlacementRequest, place
from steppe.scheduler.plan_builder import PlanBuilder
from steppe.scheduler.rollout import Rollout
from steppe.scheduler.skipping import FullPassNeeded
from steppe.scheduler.slots import NOT_NEEDED, Slot, canary_slots, is_reachable, regular_slots
from steppe.scheduler.successors import (
    is_worth_keeping,
    next_attempt,
    settle_successors,
    successor_request,
)
from steppe.scheduler.survivor import SurvivorPicker
from steppe.state.steps import Steps, slices


def reconcile(builder: PlanBuilder, group: TaskGroup) -> Steps[None]:
    yield from _stop_migrating(builder, group)
    if (gate := builder.gates.get(group.name)) and gate.status != "open":
        how = "is skipped, because" if gate.status == "skipped" else "waits, because"
        builder.waiting.append(f'Group "{group.name}" {how} {gate.reason}.')
        if builder.is_batch or not (builder.copies(group.name) or builder.skipped.get(group.name)):
            return
    rollout = Rollout(builder, group)
    successors = settle_successors(builder, group, rollout)
    slots, unused = yield from regular_slots(builder, group)
    # Unused slots differ only in their volumes and versions. Otherwise the first speaks for all.
    listed = len(unused) if group.volumes or rollout.hold_reason else 1
    slots = chain(slots, (Slot((), index) for index in unused[:listed]))
    if rollout.canaries and not builder.is_system:
        outdated = yield from find_outdated(builder, group)
        slots = chain(slots, canary_slots(builder, group, rollout.canaries, outdated.destructive))

    held = yield from _fill(builder, group, rollout, slots, unused[listed:], successors)

    # An allocation on a disconnected node is not in `held`, so it is not updated.
    in_place, destructive = yield from find_outdated(builder, group)
    replaceable = [(held[each.id], each) for each in destructive if each.id in held]
    yield from _replace_outdated(builder, group, rollout, replaceable)
    for each in in_place:
        if each.id in held:
            _update_in_place(builder, rollout, each)
            yield from builder.pacer.spend(EDIT_COST)
    _report_failure(builder, group)


def _fill(
    builder: PlanBuilder,
    group: TaskGroup,
    rollout: Rollout,
    slots: Iterable[Slot],
    alike: range,
    successors: dict[str, Allocation],
) -> Steps[dict[str, Slot]]:
    """Place what the slots lack. Returns the others, by the ID of their allocation.

    `alike` has the indexes of further slots, which are like the last one.
    """
    filler, requests = EmptySlotFiller(builder, group, rollout), []
    held: dict[str, Slot] = {}
    for slot in slots:
        if builder.pacer.should_yield(2 * SCAN_COST):
            yield
        if not (slot.copies and (kept := _deduplicate(builder, group, slot))):
            requests.append(filler.request(slot))
        elif kept.id in successors or kept.desired_transition.migrate:
            requests.append(next_attempt(builder, group, rollout, kept, successors.get(kept.id)))
        else:
            held[kept.id] = slot
    untried = iter(alike)
    more = filter(None, (filler.request(Slot((), index)) for index in untried))
    yield from place(builder, group.name, list(filter(None, requests)), like_last=more)
    builder.unplaced[group.name] += ["place"] * length_hint(untried)
    return held


def _stop_migrating(builder: PlanBuilder, group: TaskGroup) -> Steps[None]:
    """Stop the allocations marked to migrate, whether or not there is room elsewhere.

    Under `start_first`, one that is serving stays for now.
    """
    for each in builder.copies(group.name):
        transition = each.desired_transition
        if transition.migrate and each.is_live:
            if transition.start_first and not each.succeeds and is_worth_keeping(builder, each):
                continue
            builder.stop(each, "alloc is being migrated", "It was stopped, as asked.")
            yield from builder.pacer.spend(EDIT_COST)


def _deduplicate(builder: PlanBuilder, group: TaskGroup, slot: Slot) -> Allocation | None:
    """Return the slot's one reachable allocation, and stop any duplicates.

    A canary's promotion leaves two in a slot. Those on disconnected nodes stay until the node
    reconnects.
    """
    if not (reachable := [each for each in slot.copies if is_reachable(each)]):
        return None
    kept = reachable[0]
    if len(reachable) > 1:
        kept = SurvivorPicker(builder, group, "keep_replacement").pick(reachable)
    for each in slot.copies:
        if each is not kept and each.is_wanted and each.client_status != "unknown":
            builder.stop(
                each, NOT_NEEDED, f"It was stopped because {alloc_label(kept)} has its place."
            )
            builder.edit(each, next_allocation=each.next_allocation or kept.id)
    return kept


def _replace_outdated(
    builder: PlanBuilder,
    group: TaskGroup,
    rollout: Rollout,
    outdated: list[tuple[Slot, Allocation]],
) -> Steps[None]:
    """Make as many destructive updates as the rollout allows, and say why the rest wait."""
    if not outdated:
        return
    # A system job's canaries replace old allocations, since a node runs only one.
    obstacle = rollout.halt_reason if builder.is_system else rollout.hold_reason
    allowance = 0 if obstacle else rollout.allowance()
    if allowance != 0:
        requests: list[PlacementRequest] = []
        # Those that are out of service anyway go first, so that no further copy is.
        for part in slices(sorted(outdated, key=lambda each: not each[1].has_relapsed)):
            requests += [_update(builder, rollout, slot, each) for slot, each in part]
            yield from builder.pacer.spend(SCAN_COST * len(part))
        yield from place(builder, group.name, requests, allowance)
    skipped_outdated = builder.skipped[group.name].outdated if builder.skipped else 0
    if skipped_outdated and not obstacle and rollout.allowance() != 0:
        raise FullPassNeeded
    if left := skipped_outdated + sum(builder.current(each).is_live for _, each in outdated):
        unplaceable = "no node can take the new version"
        if (failure := builder.failed.get(group.name)) and failure.quota_exhausted:
            unplaceable = f'quota "{builder.budget.quota}" has no room for the new version'
        if rollout.allowance() == 0:
            unplaceable = "the copies that were updated before are not yet healthy"
        builder.waiting.append(
            f'Group "{group.name}" keeps {pluralize(left, "allocation")} of an earlier version '
            f"while {rollout.hold_reason or unplaceable}."
        )


def _update(
    builder: PlanBuilder, rollout: Rollout, slot: Slot, old: Allocation
) -> PlacementRequest:
    group = builder.job.group(old.task_group)
    if group and group.update and group.update.start_first and is_worth_keeping(builder, old):
        return successor_request(old, builder.job, "destructive_update", rollout.active_id)
    return PlacementRequest(
        slot=slot,
        job=builder.job,
        kind="destructive_update",
        cause=f"It replaces {alloc_label(old)}, which cannot be updated in place.",
        previous=old,
        deployment_id=rollout.active_id,
        canary=bool(rollout.canaries),
    )


def _update_in_place(builder: PlanBuilder, rollout: Rollout, allocation: Allocation) -> None:
    job = builder.job
    builder.edit(
        allocation,
        f"It was updated in place to version {job.version}.",
        job_version=job.version,
        job_modify_index=job.job_modify_index,
        eval_id=builder.evaluation.id,
    )
    if rollout.active_id or allocation.is_canary:
        builder.edit(allocation, deployment_id=rollout.active_id, deployment_status=None)


def _report_failure(builder: PlanBuilder, group: TaskGroup) -> None:
    name = group.name
    if builder.is_system and group.count and name not in builder.failed:
        nodes, metric, *_ = builder.candidates(group)
        blocked = builder.feasibility(builder.job, group).blockers
        if blocked or not (nodes or any(each.is_wanted for each in builder.copies(name))):
            builder.failed[name] = metric
    if failure := builder.failed.get(name):
        unplaced = len(builder.unplaced[name])
        builder.failed[name] = replace(failure, coalesced_failures=max(unplaced - 1, 0))
        what = f"a node for {pluralize(unplaced, 'allocation')}" if unplaced else "a node to run on"
        if failure.quota_exhausted:
            builder.waiting.append(
                f'Group "{name}" has {pluralize(unplaced, "allocation")} held by quota '
                f'"{builder.budget.quota}": {"; ".join(failure.quota_exhausted)}.'
            )
        if not failure.quota_exhausted or _no_node_fits(failure):
            builder.waiting.append(
                f'Group "{name}" is waiting for {what}: {failure_reasons(failure)}.'
            )


def _no_node_fits(failure: AllocMetric) -> bool:
    return failure.nodes_filtered + failure.nodes_exhausted >= failure.nodes_evaluated
