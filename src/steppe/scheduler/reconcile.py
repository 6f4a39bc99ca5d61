"""Bringing one group in line with its job, in stages: clear, fill, update."""

from itertools import chain

from steppe.model.allocation import Allocation
from steppe.model.job import TaskGroup
from steppe.model.metrics import AllocMetric
from steppe.scheduler.draft import Draft
from steppe.scheduler.outdated import find_outdated
from steppe.scheduler.pace import EDIT, GLANCE
from steppe.scheduler.placement import Request, place
from steppe.scheduler.rollout import Rollout
from steppe.scheduler.settled import TooMuchSetAside
from steppe.scheduler.slots import NOT_NEEDED, Slot, canary_slots, is_reachable, regular_slots
from steppe.scheduler.survivor import Contest
from steppe.scheduler.vacancy import Vacancies
from steppe.scheduler.wording import counted, named, obstacles
from steppe.state.steps import Steps, slices


def reconcile(draft: Draft, group: TaskGroup) -> Steps[None]:
    rollout = Rollout(draft, group)
    yield from _stop_leavers(draft, group)
    slots = yield from regular_slots(draft, group)
    if rollout.canaries and not draft.per_node:
        outdated = yield from find_outdated(draft, group)
        slots = chain(slots, canary_slots(draft, group, rollout.canaries, outdated.destructive))

    vacancies, requests = Vacancies(draft, group, rollout), []
    held: dict[str, Slot] = {}  # by the ID of the copy that holds it
    for slot in slots:
        if draft.pace.is_due(2 * GLANCE):
            yield
        if slot.copies and (holder := _sole_holder(draft, group, slot)):
            held[holder.id] = slot
        elif request := vacancies.request(slot):
            requests.append(request)
    yield from place(draft, group.name, requests)

    # A silent copy is left as its node knows it.
    in_place, destructive = yield from find_outdated(draft, group)
    replaceable = [(held[each.id], each) for each in destructive if each.id in held]
    yield from _replace_outdated(draft, group, rollout, replaceable)
    for each in in_place:
        if each.id in held:
            _update_in_place(draft, rollout, each)
            yield from draft.pace.spend(EDIT)
    _report_failure(draft, group)


def _stop_leavers(draft: Draft, group: TaskGroup) -> Steps[None]:
    """They go whether or not there is room elsewhere."""
    for each in draft.copies(group.name):
        if each.desired_transition.migrate and each.is_live:
            draft.stop(each, "alloc is being migrated", "It was stopped, as asked.")
            yield from draft.pace.spend(EDIT)


def _sole_holder(draft: Draft, group: TaskGroup, slot: Slot) -> Allocation | None:
    """A promotion leaves two in a slot. Silent copies stay, to be settled when they return."""
    if not (reachable := [each for each in slot.copies if is_reachable(each)]):
        return None
    holder = reachable[0]
    if len(reachable) > 1:
        holder = Contest(draft, group, "keep_replacement").winner(reachable)
    for each in slot.copies:
        if each is not holder and each.is_wanted and each.client_status != "unknown":
            draft.stop(each, NOT_NEEDED, f"It was stopped because {named(holder)} has its place.")
            draft.edit(each, next_allocation=each.next_allocation or holder.id)
    return holder


def _replace_outdated(
    draft: Draft, group: TaskGroup, rollout: Rollout, outdated: list[tuple[Slot, Allocation]]
) -> Steps[None]:
    if not outdated:
        return
    # A system job's canaries take the place of old copies, since a node runs only one.
    obstacle = rollout.halt if draft.per_node else rollout.hold
    allowance = 0 if obstacle else rollout.allowance()
    if allowance != 0:
        requests: list[Request] = []
        for part in slices(outdated):
            requests += [_update(draft, rollout, slot, each) for slot, each in part]
            yield from draft.pace.spend(GLANCE * len(part))
        yield from place(draft, group.name, requests, allowance)
    unseen = draft.settled[group.name].outdated if draft.settled else 0
    if unseen and not obstacle and rollout.allowance() != 0:
        raise TooMuchSetAside
    if left := unseen + sum(draft.current(each).is_live for _, each in outdated):
        unplaceable = "no node can take the new version"
        if (failure := draft.failed.get(group.name)) and failure.quota_exhausted:
            unplaceable = f'quota "{draft.budget.quota}" has no room for the new version'
        if rollout.allowance() == 0:
            unplaceable = "the copies that were updated before are not yet healthy"
        draft.waiting.append(
            f'Group "{group.name}" keeps {counted(left, "allocation")} of an earlier version '
            f"while {rollout.hold or unplaceable}."
        )


def _update(draft: Draft, rollout: Rollout, slot: Slot, old: Allocation) -> Request:
    return Request(
        slot=slot,
        job=draft.job,
        kind="destructive_update",
        cause=f"It replaces {named(old)}, which cannot be updated in place.",
        previous=old,
        deployment_id=rollout.joins,
        canary=bool(rollout.canaries),
    )


def _update_in_place(draft: Draft, rollout: Rollout, allocation: Allocation) -> None:
    job = draft.job
    draft.edit(
        allocation,
        f"It was updated in place to version {job.version}.",
        job_version=job.version,
        job_modify_index=job.job_modify_index,
        eval_id=draft.evaluation.id,
    )
    if rollout.joins or allocation.is_canary:
        draft.edit(allocation, deployment_id=rollout.joins, deployment_status=None)


def _report_failure(draft: Draft, group: TaskGroup) -> None:
    name = group.name
    if draft.per_node and group.count and name not in draft.failed:
        nodes, metric, _ = draft.survey(group)
        blocked = draft.feasibility(draft.job, group).blockers
        if blocked or not (nodes or any(each.is_wanted for each in draft.copies(name))):
            draft.failed[name] = metric
    if failure := draft.failed.get(name):
        unplaced = len(draft.unplaced[name])
        what = f"a node for {counted(unplaced, 'allocation')}" if unplaced else "a node to run on"
        if failure.quota_exhausted:
            draft.waiting.append(
                f'Group "{name}" has {counted(unplaced, "allocation")} held by quota '
                f'"{draft.budget.quota}": {"; ".join(failure.quota_exhausted)}.'
            )
        if not failure.quota_exhausted or _no_node_would_do(failure):
            draft.waiting.append(f'Group "{name}" is waiting for {what}: {obstacles(failure)}.')


def _no_node_would_do(failure: AllocMetric) -> bool:
    return failure.nodes_filtered + failure.nodes_exhausted >= failure.nodes_evaluated
