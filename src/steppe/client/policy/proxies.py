"""How a proxy of the built-in mesh holds up its group: starting, joining, and stopping."""

from collections.abc import Sequence

from msgspec.structs import replace

from steppe.client.policy import checks
from steppe.client.policy.records import (
    AllocState,
    DesiredAlloc,
    Kill,
    ProxyStage,
    ProxyState,
    TaskRecord,
)
from steppe.client.policy.resolved_services import ResolvedService
from steppe.model.discovery import ServiceInstance
from steppe.model.time import SECOND, Instant, to_instant

_NOTICE = SECOND  # for callers to hear that an instance is leaving, before it turns them away
_LONGEST_DRAIN = 10 * SECOND
_LONGEST_SILENCE = 30 * SECOND  # after which a service is taken to have a port that it never uses


def published(state: AllocState) -> tuple[ServiceInstance, ...]:
    """The instances, each with its proxy's address if callers may use it."""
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


def is_passing(state: AllocState, proxy: ProxyState) -> bool:
    return any(it.id == proxy.service_id and it.health == "passing" for it in state.services)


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


def closes_at(state: AllocState, proxy: ProxyState) -> Instant:
    """When a draining proxy stops listening. A service that has died can give no notice."""
    is_planned = any(record.kill for record in state.tasks.values())
    return proxy.since + _NOTICE if is_planned else proxy.since


def next_stage(
    stage: ProxyStage, *, is_wanted: bool, is_open: bool, is_applied: bool, callers: int
) -> ProxyStage:
    """`is_applied` says that Envoy listens as it was last told to, which `is_open` is part of."""
    match stage:
        case "starting" if is_applied:
            return "ready"
        case "ready" if is_wanted and is_open and is_applied:
            return "serving"
        case "serving" if not is_wanted:
            return "draining"
        case "draining" if is_wanted or (is_applied and not is_open and not callers):
            return "ready"
    return stage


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


def well_since(state: AllocState, record: TaskRecord) -> Instant | None:
    """For the allocation's health: a rollout must not go on before callers can use it."""
    proxy = record.proxy
    if not (proxy and record.is_up) or proxy.stage not in ("ready", "serving"):
        return None
    if proxy.stage == "serving" or not proxy.port:
        return proxy.since
    starts = (each.state.started_at for each in state.tasks.values())
    return max(to_instant(each) for each in starts if each) + _LONGEST_SILENCE


def _has_callers(
    desired: DesiredAlloc,
    state: AllocState,
    resolved_services: Sequence[ResolvedService],
    name: str,
) -> bool:
    """Whether it is a proxy that should have none."""
    record = state.tasks[name]
    if not (record.stage == "running" and record.proxy):
        return False
    is_leaving = not is_wanted(desired, state, resolved_services, name)
    return is_leaving and record.proxy.stage in ("serving", "draining")
