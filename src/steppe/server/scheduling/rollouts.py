"""The deployment controller: it counts health, promotes, and ends each active deployment."""

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment, DeploymentState
from steppe.model.job import JobKey
from steppe.model.time import Instant, to_instant
from steppe.server.scheduling import deployments
from steppe.server.workloads import versions
from steppe.state.tables import State
from steppe.state.transaction import Commit, Transaction


def affected_keys(state: State, commit: Commit) -> list[JobKey]:
    keys = [new.job_key for _, new in commit.of(state.deployments) if new and new.is_active]
    keys += [new.job_key for _, new in commit.of(state.workflows) if new]
    moved: dict[str, JobKey] = {}  # by deployment
    for _, _, old, new in commit.by_table.get(state.allocations, ()):
        is_news = new and new.deployment_id and new.deployment_id not in moved
        if is_news and (not old or _counted_fields(old) != _counted_fields(new)):
            moved[new.deployment_id] = new.job_key
    return [*keys, *moved.values()]


def _counted_fields(allocation: Allocation) -> tuple[object, ...]:
    return allocation.deployment_id, allocation.deployment_status, allocation.is_live


def converge(tx: Transaction, key: JobKey, *, serving_since: Instant) -> Instant | None:
    state = tx.state
    stored = state.latest_deployment(key)
    if not (stored and stored.is_active):
        state.deployment_counts.forget(key)
        return None
    if not deployments.is_current(state, stored):
        return None  # the scheduler cancels a deployment whose job has changed
    deployment = recounted(state, stored, tx.now)
    if _health_counts(deployment) != _health_counts(stored) and _may_hold_back(state, deployment):
        deployments.store(tx, deployment)
    elif deployment != stored:
        tx.put(state.deployments, deployment)
    if deployment.status == "paused":
        return None

    groups, counts = deployment.task_groups, state.deployment_counts[key]
    unpromoted = {name: group for name, group in groups.items() if group.awaits_promotion}
    promotable = {
        name
        for name, group in unpromoted.items()
        if counts[deployment.id, name].healthy_canaries >= group.desired_canaries
    }
    if unpromoted and all(
        name in promotable and group.auto_promote for name, group in unpromoted.items()
    ):
        deployments.promote(tx, deployment.id)
        return None  # the promotion wakes this controller again
    is_whole = not state.awaits_dependency(state.jobs[key])
    if is_whole and not unpromoted and all(map(_is_fully_healthy, groups.values())):
        _succeed(tx, deployment)
        return None
    # Canaries that wait for an operator are not late.
    working = {
        name: group
        for name, group in groups.items()
        if name not in promotable and (name in unpromoted or not _is_fully_healthy(group))
    }
    return _enforce_deadlines(tx, deployment, working, serving_since)


def _is_fully_healthy(group: DeploymentState) -> bool:
    return group.healthy_allocs >= group.desired_total


def _health_counts(deployment: Deployment) -> list[tuple[int, int]]:
    groups = deployment.task_groups.values()
    return [(group.healthy_allocs, group.unhealthy_allocs) for group in groups]


def _may_hold_back(state: State, deployment: Deployment) -> bool:
    """Whether outdated allocations remain, whose replacement waits on the new ones' health."""
    key, version = deployment.job_key, deployment.job_modify_index
    return any(each != version for _, each in state.classified_allocs[key].live)


def recounted(state: State, deployment: Deployment, now: Instant) -> Deployment:
    """The deployment with current counts, and a new deadline for each group that made progress."""
    job, groups = state.jobs[deployment.job_key], {}
    per_node = job.type == "system"
    for name, old in deployment.task_groups.items():
        counts = state.deployment_counts[job.key][deployment.id, name]
        new = replace(
            old,
            placed_allocs=counts.placed,
            healthy_allocs=len(counts.healthy_nodes if per_node else counts.healthy_names),
            unhealthy_allocs=counts.unhealthy,
            placed_canaries=tuple(dict.fromkeys([*old.placed_canaries, *counts.canaries])),
        )
        # The deadline runs while the group waits for room, and anew from its first placement.
        began = (old.desired_total and not old.require_progress_by) or (
            counts.placed and not old.placed_allocs
        )
        # A group that had been waiting for others gets a new deadline if it loses a copy.
        relapsed = new.healthy_allocs < old.healthy_allocs and _was_waiting(old)
        if began or relapsed or new.healthy_allocs > old.healthy_allocs:
            new = deployments.with_fresh_deadline(new, deployment.paused_at or now)
        is_gated = state.awaits_dependency(job, name)
        groups[name] = replace(new, require_progress_by=None) if is_gated else new
    return replace(deployment, task_groups=groups)


def _was_waiting(group: DeploymentState) -> bool:
    target = group.desired_canaries if group.awaits_promotion else group.desired_total
    return group.healthy_allocs >= target


def _succeed(tx: Transaction, deployment: Deployment) -> None:
    description = "Deployment completed successfully"
    tx.put(
        tx.state.deployments,
        replace(deployment, status="successful", status_description=description),
    )
    tx.state.deployment_counts.forget(deployment.job_key)
    job = tx.state.jobs[deployment.job_key]
    versions.set_stable(tx, job, job.version, True)


def _enforce_deadlines(
    tx: Transaction,
    deployment: Deployment,
    working: dict[str, DeploymentState],
    serving_since: Instant,
) -> Instant | None:
    strict = [
        n for n, group in working.items() if group.unhealthy_allocs and not group.progress_deadline
    ]
    if strict:
        deployments.fail(tx, deployment.id, "Failed due to unhealthy allocations", strict)
        return None
    # A rollout could make no progress while the server was down, so it gets its time again.
    deadlines = {
        name: max(to_instant(group.require_progress_by), serving_since + group.progress_deadline)
        for name, group in working.items()
        if group.require_progress_by
    }
    if late := [name for name, deadline in deadlines.items() if deadline <= tx.now]:
        deployments.fail(tx, deployment.id, "Failed due to progress deadline", late)
        return None
    return min(deadlines.values(), default=None)
