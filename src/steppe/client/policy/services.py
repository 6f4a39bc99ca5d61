"""Which instances an allocation has registered now, and how healthy each one is."""

from collections.abc import Sequence

from msgspec.structs import replace

from steppe.client.policy import checks, endpoints, events
from steppe.client.policy.records import AllocState, DesiredAlloc
from steppe.client.policy.resolved_services import ResolvedService
from steppe.model.discovery import InstanceHealth, ServiceInstance
from steppe.model.errors import Invalid
from steppe.model.task_state import RESOLVED
from steppe.model.time import MINUTE, Instant

_NOT_REGISTERED = "Service Not Registered"
_RESTART_TIME = 2 * MINUTE


def derive(
    desired: DesiredAlloc,
    state: AllocState,
    resolved_services: Sequence[ResolvedService],
    node_address: str,
    now: Instant,
) -> AllocState:
    """Work out the instances. One stays through a task's restart, and goes when the group ends."""
    if not (resolved_services or state.services or state.checks or state.unregistered):
        return state
    if state.ending:
        return replace(state, services=(), checks={}, unregistered={})
    state = replace(state, checks=checks.current(desired, state, resolved_services))
    before = {each.id: each for each in state.services}
    instances, unregistered = [], {}
    for resolved in (each for each in resolved_services if _has_begun(state, each)):
        try:
            if resolved.catalog:  # its integration registers it, and the servers never hear of it
                resolved.catalog.validate(desired, state, resolved)
                continue
            address, port = endpoints.of_service(desired, state, resolved, node_address)
        except Invalid as problem:
            if checks.is_served(desired, state, resolved):  # until then, its network may yet come
                unregistered[resolved.id] = f'Service "{resolved.service.name}": {problem}'
            continue
        earlier = before.get(resolved.id)
        health = _health(desired, state, resolved, earlier.health if earlier else "critical")
        is_withdrawn = checks.is_withdrawn(desired, state, resolved)
        instances.append(
            ServiceInstance(
                id=resolved.id,
                service_name=resolved.service.name,
                tags=resolved.service.tags,
                address=address,
                port=port,
                health=health,
                withdrawn=is_withdrawn,
                expected_by=_expected_by(earlier, health, is_withdrawn, now),
            )
        )
    if unregistered:
        state = _with_problem_events(desired, state, resolved_services, unregistered, now)
    else:
        state = _with_problems_resolved(state, now)
    return replace(state, services=tuple(instances), unregistered=unregistered)


def next_expiry(state: AllocState) -> Instant | None:
    waiting = (each for each in state.services if each.expected_by and not each.withdrawn)
    return min((each.expected_by for each in waiting), default=None)


def _expected_by(
    earlier: ServiceInstance | None, health: InstanceHealth, is_withdrawn: bool, now: Instant
) -> Instant:
    if not earlier or (health == "passing" and not is_withdrawn):
        return 0
    if is_withdrawn != earlier.withdrawn and (earlier.expected_by or earlier.health == "passing"):
        return now + _RESTART_TIME  # anew once its process has ended
    return earlier.expected_by if is_withdrawn or now < earlier.expected_by else 0


def _has_begun(state: AllocState, resolved: ResolvedService) -> bool:
    """A group's services are registered before its tasks start: their templates may list them."""
    if not resolved.task:
        return state.launches > 0
    record = state.tasks[resolved.task.name]
    return record.state.started_at is not None and not record.is_dead


def _health(
    desired: DesiredAlloc, state: AllocState, resolved: ResolvedService, before: InstanceHealth
) -> InstanceHealth:
    if not checks.is_served(desired, state, resolved):
        return "critical"
    found = [(state.checks[key].status, check) for key, check in resolved.checks.items()]
    if any(status == "failure" for status, _ in found):
        return "critical"
    if any(status == "pending" and check.initial_status != "passing" for status, check in found):
        return before  # so a check that an update adds or changes takes nothing offline
    return "passing"


def _with_problems_resolved(state: AllocState, now: Instant) -> AllocState:
    for name, record in state.tasks.items():
        if ended := events.open_problem(record.state, _NOT_REGISTERED):
            event = events.with_message(_NOT_REGISTERED, RESOLVED + ended, now)
            state = state.with_task(name, record.with_events(event))
    return state


def _with_problem_events(
    desired: DesiredAlloc,
    state: AllocState,
    resolved_services: Sequence[ResolvedService],
    problems: dict[str, str],
    now: Instant,
) -> AllocState:
    """Add a task event for each problem that is new."""
    for resolved in resolved_services:
        if (problem := problems.get(resolved.id)) and problem != state.unregistered.get(
            resolved.id
        ):
            event = events.with_message(_NOT_REGISTERED, problem, now)
            for name in checks.serving_tasks(desired, resolved):
                state = state.with_task(name, state.tasks[name].with_events(event))
    return state
