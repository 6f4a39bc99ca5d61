"""How a task that is a proxy affects its group's registrations, health and stopping."""

from collections.abc import Sequence

from msgspec.structs import replace

from steppe.client.policy import checks
from steppe.client.policy.records import AllocState, DesiredAlloc, Kill, ProxyState
from steppe.client.policy.resolved_services import ResolvedService
from steppe.model.discovery import ServiceInstance
from steppe.model.proxies import proxied_by
from steppe.model.task import Task
from steppe.model.time import SECOND, Instant, to_instant

_LONGEST_DRAIN = 10 * SECOND
_LONGEST_SILENCE = 30 * SECOND  # after which a caller is taken to have a port that it never uses


def published(state: AllocState) -> tuple[ServiceInstance, ...]:
    """The instances, each with its proxy's address if callers may use it."""
    if not state.services:
        return ()
    serving = {
        proxy.service_id: proxy
        for record in state.tasks.values()
        if record.is_up and (proxy := record.proxy) and proxy.stage == "serving"
    }
    return tuple(
        replace(each, proxy_address=proxy.address, proxy_port=proxy.port)
        if (proxy := serving.get(each.id)) and each.health == "passing"
        else each
        for each in state.services
    )


def is_wanted(
    desired: DesiredAlloc,
    state: AllocState,
    resolved_services: Sequence[ResolvedService],
    name: str,
) -> bool:
    """Whether the proxy and its service both run, and are meant to go on."""
    record = state.tasks[name]
    if state.ending or not (record.is_up and record.proxy):
        return False
    own = (each for each in resolved_services if each.id == record.proxy.service_id)
    return any(checks.is_served(desired, state, each) for each in own)


def signal_time(
    desired: DesiredAlloc,
    state: AllocState,
    resolved_services: Sequence[ResolvedService],
    kill: Kill,
) -> Instant:
    """When a task that is to be killed gets its signal: not while callers are still leaving."""
    is_urgent = state.fenced or desired.allocation.desired_transition.no_shutdown_delay
    if is_urgent or not any(
        _has_callers(desired, state, resolved_services, it) for it in state.tasks
    ):
        return kill.signal_at
    since = state.ending.since if state.ending else kill.signal_at
    return max(kill.signal_at, since + _LONGEST_DRAIN)


def healthy_since(desired: DesiredAlloc, state: AllocState, task: Task) -> Instant | None:
    """Since when the proxy counts as healthy. A rollout must wait until callers can use it."""
    record = state.tasks[task.name]
    proxy = record.proxy
    if not (proxy and record.is_up) or proxy.stage not in ("ready", "serving"):
        return None
    if proxy.stage == "serving" or not proxy.port:
        return proxy.since
    if not _may_only_call(desired, state, task, proxy):
        return None
    starts = (each.state.started_at for each in state.tasks.values())
    return max(to_instant(each) for each in starts if each) + _LONGEST_SILENCE


def _may_only_call(desired: DesiredAlloc, state: AllocState, task: Task, proxy: ProxyState) -> bool:
    """Whether the proxy's service has upstreams, and no earlier copy of it has taken calls."""
    names = {each.service_name for each in state.services if each.id == proxy.service_id}
    service = proxied_by(task, desired.group)
    sidecar = service and service.connect and service.connect.sidecar_service
    has_upstreams = bool(sidecar and sidecar.proxy and sidecar.proxy.upstreams)
    return has_upstreams and bool(names.difference(desired.allocation.must_serve))


def _has_callers(
    desired: DesiredAlloc,
    state: AllocState,
    resolved_services: Sequence[ResolvedService],
    name: str,
) -> bool:
    """Whether the task is a proxy that is leaving the mesh, and may still have callers."""
    record = state.tasks[name]
    if not (record.stage == "running" and record.proxy):
        return False
    is_leaving = not is_wanted(desired, state, resolved_services, name)
    return is_leaving and record.proxy.stage in ("serving", "draining")
