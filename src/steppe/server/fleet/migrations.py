"""A group's `migrate` budget, which drains and rebalancing share."""

from collections.abc import Callable, Mapping
from itertools import islice

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.job import JobKey
from steppe.server import evaluations
from steppe.state.tables import State
from steppe.state.transaction import Transaction


def mark_in_turn(
    tx: Transaction,
    key: JobKey,
    name: str,
    waiting: Mapping[str, Allocation],
    trigger: str,
    reason: Callable[[Allocation], str],
) -> None:
    """Mark those that may migrate now, leaving the group `count - max_parallel` healthy copies."""
    state, job = tx.state, tx.state.jobs.get(key)
    if not job or not (group := job.group(name)):
        return  # the scheduler is about to stop them
    copies = state.availability[key][name]
    unsettled = [each for each in copies.unsettled.values() if each.id in waiting]
    idle = [each for each in unsettled if each.succeeds or state.serves_nobody(each)]
    ailing = {each.name for each in unsettled if _is_busy(state, each)}
    serving = len(copies.available) + sum(each not in copies.available for each in ailing)
    spare = serving - group.count + (group.migrate.max_parallel if group.migrate else 1)
    busy = islice((each for each in waiting.values() if _is_busy(state, each)), max(spare, 0))
    start_first = bool(group.migrate and group.migrate.start_first)
    mark(tx, [*idle, *busy], trigger, reason, start_first=start_first)


def mark(
    tx: Transaction,
    allocations: list[Allocation],
    trigger: str,
    reason: Callable[[Allocation], str],
    *,
    start_first: bool = False,
) -> None:
    """Have the scheduler move them."""
    for allocation in allocations:
        transition = replace(allocation.desired_transition, migrate=True, start_first=start_first)
        marked = replace(allocation, desired_transition=transition)
        tx.put(tx.state.allocations, marked.because(reason(allocation), tx.now))
    evaluations.request_for(tx, allocations, trigger)


def _is_busy(state: State, copy: Allocation) -> bool:
    """It is healthy, or takes calls in spite of what ails it. One that is starting must wait."""
    is_ailing = copy.condition == "failing" and not state.serves_nobody(copy)
    return not copy.succeeds and (copy.is_available or is_ailing)
