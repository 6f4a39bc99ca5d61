"""Whether an allocation is healthy: by its `update` block in a deployment, or else by `migrate`."""

from msgspec.structs import replace

from steppe.client.decisions import events, proxies
from steppe.client.decisions.records import CheckState, HealthWatch, Orders, Progress
from steppe.client.decisions.roles import Role, runs_for_ever
from steppe.model.policies import MigrateStrategy, UpdateStrategy
from steppe.model.task import Task
from steppe.model.time import SECOND, Instant, format_duration, to_datetime, to_instant
from steppe.protocol.session import Health

_Policy = UpdateStrategy | MigrateStrategy


def judge(orders: Orders, progress: Progress, now: Instant) -> Progress:
    """One verdict is given for each deployment that the allocation is part of."""
    if not (policy := _policy(orders)):
        return progress
    if progress.ending and progress.ending.cause in ("stopped", "silence"):
        return progress
    watch = _watch(orders, progress.health, policy, now)
    progress = replace(progress, health=watch)
    if watch.verdict:
        return progress
    if progress.ending:
        causes = dict.fromkeys(progress.tasks, "Unhealthy because of a failed or dead task")
        return _unhealthy(progress, watch, causes, now)
    healthy_at = _healthy_at(orders, progress, watch, policy)
    if healthy_at is not None and healthy_at <= now:
        return _judged(progress, watch, True, now)
    if watch.paused_at is None and watch.deadline <= now:
        return _unhealthy(progress, watch, _too_slow(orders, progress, policy, now), now)
    return progress


def next_look(orders: Orders, progress: Progress) -> Instant | None:
    """When time alone will bring a verdict."""
    policy, watch = _policy(orders), progress.health
    if not policy or not watch or watch.verdict or progress.ending:
        return None
    deadline = watch.deadline if watch.paused_at is None else None
    healthy_at = _healthy_at(orders, progress, watch, policy)
    if healthy_at is not None and not watch.deployment_id:
        # No rollout waits for it, so those that started together may share one write and report.
        healthy_at += -healthy_at % max(1, min(policy.min_healthy_time // 10, SECOND))
    return min((each for each in (deadline, healthy_at) if each is not None), default=None)


def _policy(orders: Orders) -> _Policy | None:
    group = orders.group
    policy = group.update if orders.allocation.deployment_id else group.migrate
    return policy if policy and policy.health_check != "manual" else None


def _watch(orders: Orders, watch: HealthWatch | None, policy: _Policy, now: Instant) -> HealthWatch:
    deployment_id = orders.allocation.deployment_id
    if not watch or watch.deployment_id != deployment_id:
        deadline = now + policy.healthy_deadline
        watch = HealthWatch(deployment_id=deployment_id, since=now, deadline=deadline)
    if orders.paused and watch.paused_at is None:
        return replace(watch, paused_at=now)
    if not orders.paused and watch.paused_at is not None:
        return replace(watch, deadline=watch.deadline + now - watch.paused_at, paused_at=None)
    return watch


def _well_since(orders: Orders, progress: Progress, task: Task) -> Instant | None:
    record, role = progress.tasks[task.name], Role.of(task)
    if role is Role.POSTSTOP or (record.has_succeeded and not runs_for_ever(task, orders.job.type)):
        return 0
    if record.proxy:
        return proxies.well_since(progress, record)
    if role is not Role.PRESTART and record.is_up and record.state.started_at:
        return to_instant(record.state.started_at)
    return None


def _awaited(progress: Progress, policy: _Policy) -> list[CheckState]:
    if policy.health_check != "checks":
        return []
    return [check for check in progress.checks.values() if check.is_required]


def _healthy_at(
    orders: Orders, progress: Progress, watch: HealthWatch, policy: _Policy
) -> Instant | None:
    latest = watch.since
    for task in orders.group.tasks:
        if (since := _well_since(orders, progress, task)) is None:
            return None
        latest = max(latest, since)
    for check in _awaited(progress, policy):
        if check.status != "success":
            return None
        latest = max(latest, check.since)
    return latest + policy.min_healthy_time


def _too_slow(orders: Orders, progress: Progress, policy: _Policy, now: Instant) -> dict[str, str]:
    by = f"by healthy_deadline of {format_duration(policy.healthy_deadline)}"
    long_enough = f"for min_healthy_time of {format_duration(policy.min_healthy_time)}"
    causes = {}
    for task in orders.group.tasks:
        if (since := _well_since(orders, progress, task)) is None:
            goal = "finished" if Role.of(task) is Role.PRESTART else "running"
            causes[task.name] = f"Task not {goal} {by}"
        elif since + policy.min_healthy_time > now:
            causes[task.name] = f"Task not running {long_enough} {by}"
    for check in _awaited(progress, policy):
        if check.status != "success" or check.since + policy.min_healthy_time > now:
            for name in [check.task] if check.task else progress.tasks:
                causes.setdefault(name, f'Check "{check.name}" not passing {long_enough} {by}')
    return causes


def _unhealthy(
    progress: Progress, watch: HealthWatch, causes: dict[str, str], now: Instant
) -> Progress:
    if watch.deployment_id:
        for name, cause in causes.items():
            event = events.told("Alloc Unhealthy", cause, now)
            progress = progress.with_task(name, progress.tasks[name].noting(event))
    return _judged(progress, watch, False, now)


def _judged(progress: Progress, watch: HealthWatch, healthy: bool, now: Instant) -> Progress:
    verdict = Health(deployment_id=watch.deployment_id, healthy=healthy, time=to_datetime(now))
    return replace(progress, health=replace(watch, verdict=verdict))
