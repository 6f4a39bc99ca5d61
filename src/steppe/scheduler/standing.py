"""How the job that a dependency names stands: whether it is healthy, or between two runs."""

from steppe.model.allocation import Allocation
from steppe.model.job import Job, TaskGroup
from steppe.state.outcomes import has_finished
from steppe.state.tables import State


def has_ended_for_now(state: State, job: Job) -> bool:
    """Whether only the record of its latest run can tell how its work went."""
    if not job.is_template:
        return job.is_batch and job.stop and has_finished(state, job)
    summary = state.summaries.get(job.key)
    if summary and (summary.children.pending or summary.children.running):
        return False
    return all(has_finished(state, each) for each in state.children_of_job[job.key])


def is_healthy(state: State, job: Job, group: TaskGroup, *, only_current: bool) -> bool:
    """Whether all of the group's copies are healthy now.

    With `only_current` they must run the job's latest version, and until a promotion its canaries
    are enough.
    """
    copies = [
        each
        for each in state.allocations_of_job[job.key]
        if each.task_group == group.name and each.job_create_index == job.create_index
        if not only_current or each.job_modify_index == job.job_modify_index
    ]
    healthy = [each for each in copies if _is_up(job, each)]
    if only_current and (deployment := state.current_deployment(job)):
        part = deployment.task_groups.get(group.name)
        if part and part.awaits_promotion:
            return sum(each.is_canary for each in healthy) >= part.desired_canaries
    if job.type.startswith("sys") and group.count:
        return bool(healthy) and all(_is_up(job, each) for each in copies if each.is_live)
    return len({each.name for each in healthy}) >= group.count


def _is_up(job: Job, allocation: Allocation) -> bool:
    has_run = job.is_batch and allocation.is_wanted and allocation.client_status == "complete"
    return has_run or allocation.is_available
