"""Granting copies their turns to restart for a changed template or secret."""

from itertools import islice

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.job import JobKey
from steppe.state.tables import State
from steppe.state.transaction import Commit, Transaction


def affected_keys(state: State, commit: Commit) -> list[JobKey]:
    waiting = state.restart_requests
    if not waiting.groups():
        return []
    changed = {each.job_key for old, new in commit.of(state.allocations) if (each := new or old)}
    changed |= {new.key for _, new in commit.of(state.jobs) if new}
    return sorted(key for key in changed if waiting[key])


def converge(tx: Transaction, key: JobKey) -> None:
    """Grant turns while fewer than `max_parallel` other copies are out of service."""
    state = tx.state
    if not (job := state.jobs.get(key)):
        return
    for group in job.task_groups:
        unsettled = state.availability[key][group.name].unsettled
        out = {each.id for each in unsettled.values() if _holds_slot(each)}
        limit = group.update.max_parallel if group.update else 0
        waiting = (each for each in state.restart_requests[key] if each.task_group == group.name)
        # Beyond the first few to ask, only one that is out of service anyway can get a turn.
        first = islice(waiting, limit or None)
        due = {each.id: each for each in (*first, *unsettled.values()) if each.awaits_restart}
        for copy in sorted(due.values(), key=lambda each: (each.restart_asked, each.name)):
            if not limit or state.serves_nobody(copy) or len(out - {copy.id}) < limit:
                tx.put(state.allocations, replace(copy, restart_granted=copy.restart_asked))
                out.add(copy.id)


def _holds_slot(copy: Allocation) -> bool:
    """One that has failed holds its slot until it is replaced, and so halts the others."""
    is_placed = copy.is_wanted and not (copy.next_allocation or copy.succeeds)
    return is_placed and copy.client_status != "complete"
