"""The blocked jobs that are not in the batch queue, and whether freed room could help each."""

from functools import cached_property

from steppe.model.evaluation import Evaluation
from steppe.model.job import Job, JobKey
from steppe.scheduler.plan import Plan
from steppe.scheduler.preemption import may_preempt
from steppe.scheduler.reservations import Demand, demands_of
from steppe.state.tables import State


class _Shortage:
    """A job that can be placed only once one of its nodes has more room."""

    def __init__(self, state: State, job: Job, entry: Evaluation, revision: int) -> None:
        self._state, self._job, self.entry, self._revision = state, job, entry, revision

    def lasts(self) -> bool:
        state = self._state
        changed, revision = state.usage.changed_since(self._revision)
        if changed is None or any(
            each.fits_on(state, node_id) for node_id in changed for each in self._demands
        ):
            return False
        self._revision = revision
        return True

    @cached_property
    def _demands(self) -> list[Demand]:
        return demands_of(self._state, self._job, self.entry)


class BlockedJobs:
    """It only saves plans that would come to nothing, so a new leader starts with none."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._shortages: dict[JobKey, _Shortage] = {}

    def note_plan(self, key: JobKey, plan: Plan, revision: int) -> None:
        """Call it once the plan is stored. `revision` is that of nodes' usage before the plan."""
        state = self._state
        self._shortages.pop(key, None)
        if not (plan.failed and (job := state.jobs.get(key))) or plan.hinges_on_versions:
            return
        has_volumes = any(group.volumes for group in job.task_groups)
        if not (job.is_batch or has_volumes or plan.held_by_quota or may_preempt(state, job)):
            for entry in state.blocked_evaluations[key]:
                self._shortages[key] = _Shortage(state, job, entry, revision)

    def forget_all(self) -> None:
        """For a change to which nodes are feasible, or to the rules."""
        self._shortages.clear()

    def is_worth_trying(self, entry: Evaluation) -> bool:
        shortage = self._shortages.get(entry.job_key)
        return not (shortage and shortage.entry is entry and shortage.lasts())
