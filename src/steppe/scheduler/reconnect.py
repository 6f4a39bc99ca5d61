"""Settling allocations whose node has come back. It comes first: no later stage knows of them."""

from collections import defaultdict
from collections.abc import Iterable

from steppe.model.allocation import Allocation
from steppe.model.job import TaskGroup
from steppe.model.policies import DisconnectStrategy
from steppe.scheduler.draft import Draft
from steppe.scheduler.pace import ATTEMPT, GLANCE
from steppe.scheduler.slots import slot_key
from steppe.scheduler.survivor import Contest
from steppe.scheduler.wording import named
from steppe.state.steps import Steps, slices

_LOST_THE_CONTEST = "alloc not needed due to disconnected client reconnect"


def rivals(returning: Allocation, slot: Iterable[Allocation]) -> list[Allocation]:
    """Every other unstopped copy of its slot: in any state, on any node, however far removed."""
    return [each for each in slot if each.is_wanted and each.id != returning.id]


def settle_returning(draft: Draft, group: TaskGroup) -> Steps[None]:
    copies = draft.copies(group.name)
    if not (returning := [each for each in copies if each.returning]):
        return
    slots: dict[tuple[str, str], list[Allocation]] = defaultdict(list)
    for part in slices(copies):
        for each in part:
            slots[slot_key(draft, each)].append(each)
        yield from draft.pace.spend(GLANCE * len(part))
    contest = Contest(draft, group, (group.disconnect or DisconnectStrategy()).reconcile)
    for allocation in map(draft.current, returning):
        if not allocation.returning:
            continue  # it was the rival of another that came back
        others = rivals(allocation, map(draft.current, slots[slot_key(draft, allocation)]))
        if allocation.is_live:
            _keep_one(draft, contest, allocation, others)
        else:
            _drop_ended(draft, allocation, others)
        yield from draft.pace.spend(ATTEMPT)


def _keep_one(
    draft: Draft, contest: Contest, returning: Allocation, others: list[Allocation]
) -> None:
    copies = [returning, *others]
    survivor, occasion = contest.winner(copies), f"When node {returning.node_name} reconnected"
    verdicts = []
    for loser in (each for each in copies if each is not survivor):
        why = contest.why(survivor, loser)
        verdicts.append(f"{occasion}, it was kept over {named(loser)}, because it {why}.")
        draft.stop(loser, _LOST_THE_CONTEST, "")
        draft.edit(
            loser,
            f"{occasion}, it was stopped in favour of {named(survivor)}, which {why}.",
            next_allocation=loser.next_allocation or survivor.id,
        )
    reason = " ".join(verdicts) or f"{occasion}, it was kept as the only copy."
    draft.edit(survivor, reason, returning=False, next_allocation="", followup_eval_id="")


def _drop_ended(draft: Draft, returning: Allocation, others: list[Allocation]) -> None:
    """It displaces nothing. With no live rival, the slot goes on as after any other end."""
    reason = f"When node {returning.node_name} reconnected, it had already ended"
    if live := [each for each in others if each.is_live]:
        draft.stop(returning, _LOST_THE_CONTEST, "")
        reason += f", so {named(max(live, key=lambda each: each.create_index))} carries on"
    draft.edit(returning, f"{reason}.", returning=False, followup_eval_id="")
