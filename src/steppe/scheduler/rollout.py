"""Creates and cancels deployments, and works out how far one lets a group's update go."""

from collections import Counter
from functools import cached_property
from math import ceil

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment, DeploymentState, running_description
from steppe.model.ids import new_id, short
from steppe.model.job import Job, TaskGroup
from steppe.scheduler.gates import is_automatic_revert
from steppe.scheduler.outdated import find_outdated
from steppe.scheduler.plan_builder import PlanBuilder
from steppe.scheduler.slots import is_reachable
from steppe.state.steps import Steps


def cancel_superseded(builder: PlanBuilder) -> None:
    """Cancel the active deployments of earlier versions, and find the current version's."""
    job = builder.job
    why = "because job is stopped" if job.stop else "due to newer version of job"
    for each in builder.state.deployments_of_job[job.key]:
        if each.job_modify_index == job.job_modify_index:
            builder.deployment = each
        elif each.is_active:
            ended = replace(each, status="cancelled", paused_at=0)
            builder.cancelled.append(replace(ended, status_description=f"Cancelled {why}"))


def open_deployment(builder: PlanBuilder) -> Steps[None]:
    """Create the current version's deployment, unless it has ever had one.

    An allocation that turns up after the deployment has ended therefore starts no second one.
    """
    job = builder.job
    if builder.deployment or builder.is_batch:
        return
    groups, is_revert = {}, is_automatic_revert(builder.state, job)
    for group in job.task_groups:
        if group.count and group.update and group.update.max_parallel:
            canary = 0 if is_revert else group.update.canary  # a stable version needs no trial
            groups[group.name] = DeploymentState(
                desired_total=group.count,
                desired_canaries=(yield from _canaries(builder, group, canary)),
                auto_revert=group.update.auto_revert,
                auto_promote=group.update.auto_promote,
                progress_deadline=group.update.progress_deadline,
            )
    if groups:
        builder.deployment = Deployment(
            id=new_id(builder.rng),
            namespace=job.namespace,
            job_id=job.id,
            job_version=job.version,
            job_modify_index=job.job_modify_index,
            job_create_index=job.create_index,
            task_groups=groups,
            status_description=running_description(groups),
        )


def resize_system_deployment(builder: PlanBuilder) -> None:
    """Resize a system job's deployment to the nodes that now run the job."""
    deployment = builder.deployment
    if not (builder.is_system and deployment and deployment.is_active):
        return
    groups = {
        group.name: _resized(builder, group, deployment)
        for group in builder.job.task_groups
        if group.name in deployment.task_groups
    }
    builder.deployment = replace(deployment, task_groups=groups)
    if not deployment.create_index and not any(each.desired_total for each in groups.values()):
        builder.deployment = None  # no node runs the job yet, so do not create one


def _canaries(builder: PlanBuilder, group: TaskGroup, setting: int) -> Steps[int]:
    """How many canaries the group needs. In a system job, `setting` is a percentage of nodes."""
    if not setting or not (outdated := (yield from find_outdated(builder, group)).destructive):
        return 0
    if not builder.is_system:
        return setting
    nodes = builder.candidates(group).nodes
    return min(ceil(setting * len(nodes) / 100), sum(each.node_id in nodes for each in outdated))


def _resized(builder: PlanBuilder, group: TaskGroup, deployment: Deployment) -> DeploymentState:
    part = deployment.task_groups[group.name]
    feasible = builder.candidates(group).nodes

    def takes_part(copy: Allocation) -> bool:
        if copy.node_id in feasible:
            return copy.is_wanted
        is_member = copy.deployment_id == deployment.id and copy.is_live
        return is_member and (is_reachable(copy) or bool(copy.healthy))

    copies = list(filter(takes_part, builder.copies(group.name)))
    # Keep the total at 1 or more: losing every node must not complete the deployment.
    least = min(part.desired_total, 1) if deployment.create_index else 0
    skipped = builder.skipped.get(group.name)
    total = max(len({each.node_id for each in copies}) + (skipped.total if skipped else 0), least)
    if part.desired_total <= part.healthy_allocs < total:
        part = replace(part, require_progress_by=None)  # it was done, so its deadline starts anew
    part = replace(part, desired_total=total)
    if not part.awaits_promotion:
        return part
    possible = {each.node_id for each in copies if each.is_canary or not builder.is_current(each)}
    most = max(len(possible) + (skipped.outdated if skipped else 0), 1)
    return replace(part, desired_canaries=min(part.desired_canaries, most))


class Rollout:
    """One group's view of the deployment of the job's current version, if there is one."""

    def __init__(self, builder: PlanBuilder, group: TaskGroup) -> None:
        self._builder, self._group = builder, group
        self._id, self._status, self.canaries = "", "", 0
        self._gate_reason = builder.gate_reason(group.name)
        self.active_id = ""  # the active deployment, which new allocations join
        deployment = builder.deployment
        if deployment and (part := deployment.task_groups.get(group.name)):
            self._id, self._status = deployment.id, deployment.status
            if deployment.is_active:
                self.active_id = deployment.id
                self.canaries = 0 if part.promoted else part.desired_canaries

    @property
    def halt_reason(self) -> str | None:
        """A clause that says why none of the new version may be placed. Otherwise None."""
        status = {"paused": "is paused", "failed": "has failed"}.get(self._status)
        return f"deployment {short(self._id)} {status}" if status else self._gate_reason or None

    @property
    def hold_reason(self) -> str | None:
        """A clause that says why the new version may not go beyond its canaries. Otherwise None."""
        unpromoted = f"deployment {short(self._id)} has not been promoted"
        return self.halt_reason or (unpromoted if self.canaries else None)

    def is_suspended(self, allocation: Allocation) -> bool:
        """Whether the deployment is paused, and this member of it has not become healthy."""
        is_member = allocation.deployment_id == self._id
        return self._status == "paused" and is_member and not allocation.healthy

    def version_for(self, index: int, previous: Allocation | None) -> Job | None:
        """The job version for a non-canary slot: the old one while the rollout is on hold.

        None if the slot must stay empty for now.
        """
        builder = self._builder
        if not self.hold_reason:
            return builder.job
        if previous:
            return builder.version_of(previous) if builder.must_replace(previous) else builder.job
        if builder.is_system and not self.halt_reason:
            return builder.job  # a new node would otherwise start it again at the promotion
        if not (old_job := self._previous_version):
            return None if self._status == "paused" or self._gate_reason else builder.job
        group = old_job.group(self._group.name)
        return old_job if group and index < group.count else None

    def allowance(self) -> int | None:
        """How many more allocations `max_parallel` lets be replaced now. None for no limit."""
        if not (self.active_id and self._group.update):
            return None
        members = [
            each
            for each in self._builder.copies(self._group.name)
            if each.deployment_id == self._id and each.is_wanted and not each.next_allocation
        ]
        if any(each.healthy is False for each in members):
            return 0
        in_flight = sum(each.has_ended or not each.healthy or each.has_relapsed for each in members)
        allowance = self._group.update.max_parallel - in_flight
        if self.canaries:
            placed = sum(e.is_canary and (e.has_ended or is_reachable(e)) for e in members)
            allowance = min(allowance, self.canaries - placed)
        return max(allowance, 0)

    @cached_property
    def _previous_version(self) -> Job | None:
        """The earlier version that most of the group's live allocations run."""
        builder = self._builder
        old = [e for e in builder.copies(self._group.name) if e.is_live and builder.must_replace(e)]
        votes = Counter(each.job_modify_index for each in old)
        top = max(old, key=lambda e: (votes[e.job_modify_index], e.job_modify_index), default=None)
        return builder.version_of(top) if top else None
