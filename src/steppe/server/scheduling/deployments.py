"""Operations on a deployment, for operators and for its controller: promote, pause and fail."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from steppe.jobspec.diff import same_spec
from steppe.model.allocation import Allocation, AllocDeploymentStatus
from steppe.model.deployment import Deployment, DeploymentState, running_description
from steppe.model.errors import Conflict, Invalid, NotFound
from steppe.model.evaluation import Evaluation
from steppe.model.time import Duration, Instant, to_datetime, to_instant
from steppe.server import evaluations
from steppe.server.workloads import jobs, versions
from steppe.state.tables import State
from steppe.state.transaction import Transaction


class DeploymentUpdate(NamedTuple):
    """What an operation on a deployment has stored."""

    deployment: Deployment
    evaluation: Evaluation | None
    reverted_job_version: int | None = None


def find_active(state: State, deployment_id: str, action: str) -> Deployment:
    if not (deployment := state.deployments.get(deployment_id)):
        raise NotFound("deployment not found")
    if not deployment.is_active:
        raise Conflict(f"can't {action} terminal deployment: it is {deployment.status}")
    if not is_current(state, deployment):
        raise Conflict("the deployment is being cancelled: its job has changed")
    return deployment


def is_current(state: State, deployment: Deployment) -> bool:
    job = state.jobs.get(deployment.job_key)
    return job is not None and job.job_modify_index == deployment.job_modify_index


def members(state: State, deployment: Deployment) -> list[Allocation]:
    of_job = state.allocations_of_job[deployment.job_key]
    return [each for each in of_job if each.deployment_id == deployment.id]


def promote(tx: Transaction, deployment_id: str, groups: Collection[str] = ()) -> DeploymentUpdate:
    """Promote the canaries of the named groups or, if none is named, of all groups."""
    deployment = find_active(tx.state, deployment_id, "promote")
    states = dict(deployment.task_groups)
    if unknown := sorted(set(groups) - states.keys()):
        raise Invalid(f"the deployment has no group named {', '.join(unknown)}")
    chosen = [name for name in groups or states if states[name].awaits_promotion]
    if not chosen:
        raise Conflict("the deployment has no canaries to promote")
    for name in chosen:
        group = states[name]
        counts = tx.state.deployment_counts[deployment.job_key][deployment.id, name]
        if (healthy := counts.healthy_canaries) < group.desired_canaries:
            raise Conflict(
                f'group "{name}" has {healthy}/{group.desired_canaries} healthy canaries: '
                "promote it once all are healthy"
            )
        states[name] = with_fresh_deadline(
            replace(group, promoted=True), deployment.paused_at or tx.now
        )
        for canary in list(counts.canaries.values()):
            assert canary.deployment_status
            promoted = replace(
                canary, deployment_status=replace(canary.deployment_status, canary=False)
            )
            tx.put(tx.state.allocations, promoted.because("It was promoted from canary.", tx.now))
    if deployment.status == "running":
        deployment = replace(deployment, status_description=running_description(states))
    return store(tx, replace(deployment, task_groups=states))


def pause(tx: Transaction, deployment_id: str, paused: bool) -> DeploymentUpdate:
    deployment = find_active(tx.state, deployment_id, "pause" if paused else "resume")
    if paused == (deployment.status == "paused"):
        return DeploymentUpdate(deployment, None)
    if paused:
        deployment = replace(
            deployment, status="paused", status_description="Deployment is paused", paused_at=tx.now
        )
        return DeploymentUpdate(tx.put(tx.state.deployments, deployment), None)
    delay = tx.now - deployment.paused_at
    states = {name: _postponed(group, delay) for name, group in deployment.task_groups.items()}
    resumed = replace(deployment, status="running", paused_at=0, task_groups=states)
    return store(tx, replace(resumed, status_description=running_description(states)))


def fail(
    tx: Transaction,
    deployment_id: str,
    reason: str = "Deployment marked as failed",
    groups: Collection[str] = (),
) -> DeploymentUpdate:
    """Fail the deployment. Revert the job if one of `groups` (by default, any) has auto_revert."""
    state = tx.state
    deployment = find_active(state, deployment_id, "fail")
    job, reverted = state.jobs[deployment.job_key], None
    if any(deployment.task_groups[name].auto_revert for name in groups or deployment.task_groups):
        stable = next((each for each in state.history(job) if each.stable), None)
        if stable is None:
            reason += " - no stable job version to auto revert to"
        elif same_spec(stable, job):
            reason += f" - not rolling back to job version {stable.version}, which is the same"
        else:
            reason += f" - rolling back to job version {stable.version}"
            submission = state.submissions.get(versions.key_of(stable))
            reverted = jobs.release(tx, stable, "deployment-watcher", submission=submission)
    failed = replace(deployment, status="failed", status_description=reason, paused_at=0)
    if reverted and stable:  # the scheduler knows an automatic revert by this shared transaction
        return DeploymentUpdate(
            tx.put(state.deployments, failed), reverted.evaluation, stable.version
        )
    return store(tx, failed)


def set_health(
    tx: Transaction, deployment_id: str, healthy: Collection[str], unhealthy: Collection[str]
) -> DeploymentUpdate:
    """Set health by hand, for `health_check = "manual"`. Any unhealthy one fails the deployment."""
    deployment = find_active(tx.state, deployment_id, "set health of allocations for a")
    named = filter(None, map(tx.state.allocations.get, [*healthy, *unhealthy]))
    own = {each.id: each for each in named if each.deployment_id == deployment.id}
    if unknown := sorted({*healthy, *unhealthy} - own.keys()):
        raise Invalid(f"not part of the deployment: {', '.join(unknown)}")
    for alloc_id in dict.fromkeys([*healthy, *unhealthy]):
        status = AllocDeploymentStatus(
            healthy=alloc_id not in unhealthy,
            timestamp=to_datetime(tx.now),
            canary=own[alloc_id].is_canary,
        )
        # Until its node reports again, this overrides the condition too.
        tx.put(tx.state.allocations, replace(own[alloc_id], deployment_status=status, condition=""))
    if unhealthy:
        groups = [own[alloc_id].task_group for alloc_id in unhealthy]
        return fail(tx, deployment_id, "Failed due to unhealthy allocations", groups)
    return store(tx, deployment)


def store(tx: Transaction, deployment: Deployment) -> DeploymentUpdate:
    """Store the deployment, and have the scheduler take the next step."""
    deployment = tx.put(tx.state.deployments, deployment)
    key, trigger = deployment.job_key, "deployment-watcher"
    return DeploymentUpdate(
        deployment, evaluations.request(tx, key, trigger, deployment_id=deployment.id)
    )


def with_fresh_deadline(group: DeploymentState, now: Instant) -> DeploymentState:
    if not group.progress_deadline:
        return group
    return replace(group, require_progress_by=to_datetime(now + group.progress_deadline))


def _postponed(group: DeploymentState, delay: Duration) -> DeploymentState:
    if not group.require_progress_by:
        return group
    later = to_datetime(to_instant(group.require_progress_by) + delay)
    return replace(group, require_progress_by=later)
