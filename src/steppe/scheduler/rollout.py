"""Opening and cancelling deployments, and what a deployment lets one group do."""

from collections import Counter
from functools import cached_property
from math import ceil

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment, DeploymentState, running_description
from steppe.model.ids import new_id, short
from steppe.model.job import Job, TaskGroup
from steppe.scheduler.draft import Draft
from steppe.scheduler.outdated import find_outdated
from steppe.scheduler.slots import is_reachable
from steppe.state.steps import Steps


def cancel_superseded(draft: Draft) -> None:
    """Also finds the deployment of the job's current version."""
    job = draft.job
    why = "because job is stopped" if job.stop else "due to newer version of job"
    for each in draft.state.deployments_of_job[job.key]:
        if each.job_modify_index == job.job_modify_index:
            draft.deployment = each
        elif each.is_active:
            ended = replace(each, status="cancelled", paused_at=0)
            draft.cancelled.append(replace(ended, status_description=f"Cancelled {why}"))


def open_deployment(draft: Draft) -> Steps[None]:
    """Each version gets one at most, so a copy that turns up after its end starts no other."""
    job = draft.job
    if draft.deployment or draft.runs_once:
        return
    groups = {}
    for group in job.task_groups:
        if group.count and group.update and group.update.max_parallel:
            groups[group.name] = DeploymentState(
                desired_total=group.count,
                desired_canaries=(yield from _canaries(draft, group, group.update.canary)),
                auto_revert=group.update.auto_revert,
                auto_promote=group.update.auto_promote,
                progress_deadline=group.update.progress_deadline,
            )
    if groups:
        draft.deployment = Deployment(
            id=new_id(draft.rng),
            namespace=job.namespace,
            job_id=job.id,
            job_version=job.version,
            job_modify_index=job.job_modify_index,
            job_create_index=job.create_index,
            task_groups=groups,
            status_description=running_description(groups),
        )


def follow_nodes(draft: Draft) -> None:
    """A system job's deployment is as large as the set of nodes that run it, which changes."""
    deployment = draft.deployment
    if not (draft.per_node and deployment and deployment.is_active):
        return
    groups = {
        group.name: _resized(draft, group, deployment)
        for group in draft.job.task_groups
        if group.name in deployment.task_groups
    }
    draft.deployment = replace(deployment, task_groups=groups)
    if not deployment.create_index and not any(each.desired_total for each in groups.values()):
        draft.deployment = None  # there is nothing to follow yet


def _canaries(draft: Draft, group: TaskGroup, setting: int) -> Steps[int]:
    """In a system job the setting is a percentage of the nodes."""
    if not setting or not (outdated := (yield from find_outdated(draft, group)).destructive):
        return 0
    if not draft.per_node:
        return setting
    nodes = draft.survey(group).nodes
    return min(ceil(setting * len(nodes) / 100), sum(each.node_id in nodes for each in outdated))


def _resized(draft: Draft, group: TaskGroup, deployment: Deployment) -> DeploymentState:
    part = deployment.task_groups[group.name]
    feasible = draft.survey(group).nodes

    def takes_part(copy: Allocation) -> bool:
        if copy.node_id in feasible:
            return copy.is_wanted
        is_member = copy.deployment_id == deployment.id and copy.is_live
        return is_member and (is_reachable(copy) or bool(copy.healthy))

    copies = list(filter(takes_part, draft.copies(group.name)))
    # Losing every node proves nothing of the version, so it must not end the deployment.
    least = min(part.desired_total, 1) if deployment.create_index else 0
    part = replace(part, desired_total=max(len({each.node_id for each in copies}), least))
    if not part.awaits_promotion:
        return part
    possible = {each.node_id for each in copies if each.is_canary or not draft.is_current(each)}
    return replace(part, desired_canaries=min(part.desired_canaries, max(len(possible), 1)))


class Rollout:
    """One group's view of the deployment of the job's current version, if there is one."""

    def __init__(self, draft: Draft, group: TaskGroup) -> None:
        self._draft, self._group = draft, group
        self._id, self._status, self.canaries = "", "", 0
        self.joins = ""  # the deployment that a copy of the current version becomes part of
        deployment = draft.deployment
        if deployment and (part := deployment.task_groups.get(group.name)):
            self._id, self._status = deployment.id, deployment.status
            if deployment.is_active:
                self.joins = deployment.id
                self.canaries = 0 if part.promoted else part.desired_canaries

    @property
    def halt(self) -> str | None:
        """A clause that says why the rollout stands still."""
        status = {"paused": "is paused", "failed": "has failed"}.get(self._status)
        return status and f"deployment {short(self._id)} {status}"

    @property
    def hold(self) -> str | None:
        """A clause that says why the current version may not spread beyond its canaries."""
        unpromoted = f"deployment {short(self._id)} has not been promoted"
        return self.halt or (unpromoted if self.canaries else None)

    def is_unproven(self, allocation: Allocation) -> bool:
        """A failed rollout holds nothing against a copy that it never judged."""
        verdicts = (False,) if self._status == "failed" else (False, None)
        is_member = bool(self._id) and allocation.deployment_id == self._id
        return is_member and allocation.healthy in verdicts

    def version_for(self, index: int, previous: Allocation | None) -> Job | None:
        """What a regular slot is filled with: while the new version is held, what ran before."""
        draft = self._draft
        if not self.hold:
            return draft.job
        if previous:
            return draft.version_of(previous) if draft.runs_other_tasks(previous) else draft.job
        if not (incumbent := self._incumbent):
            return None if self._status == "paused" else draft.job
        group = incumbent.group(self._group.name)
        return incumbent if group and index < group.count else None

    def allowance(self) -> int | None:
        """How many more copies may be replaced now. None if there is no limit."""
        if not (self.joins and self._group.update):
            return None
        members = [
            each
            for each in self._draft.copies(self._group.name)
            if each.deployment_id == self._id and each.is_wanted and not each.next_allocation
        ]
        if any(each.healthy is False for each in members):
            return 0
        in_flight = sum(each.has_ended or not each.healthy for each in members)
        allowance = self._group.update.max_parallel - in_flight
        if self.canaries:
            placed = sum(e.is_canary and (e.has_ended or is_reachable(e)) for e in members)
            allowance = min(allowance, self.canaries - placed)
        return max(allowance, 0)

    @cached_property
    def _incumbent(self) -> Job | None:
        """The earlier version that most of the group's copies run."""
        draft = self._draft
        old = [e for e in draft.copies(self._group.name) if e.is_live and draft.runs_other_tasks(e)]
        votes = Counter(each.job_modify_index for each in old)
        top = max(old, key=lambda e: (votes[e.job_modify_index], e.job_modify_index), default=None)
        return draft.version_of(top) if top else None
