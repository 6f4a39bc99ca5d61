"""What must hold of service registrations, and of what is decided from health checks."""

from steppe.model.ids import short
from steppe.model.time import MILLISECOND, to_instant
from tests.simulation.processes import LISTENER


def service_of(group):
    """A simulated group has at most one service, its own or a task's."""
    return next((each for owner in (group, *group.tasks) for each in owner.services), None)


def check_commit(world, state, commit):
    changed = [new or old for old, new in commit.of(state.allocations)]
    written = [new for _, new in commit.of(state.registrations) if new]
    kept = [each for allocation in changed for each in state.instances_of_allocation[allocation.id]]
    for registration in (*written, *kept):
        _check_registration(world, state, registration)
    for old, new in commit.of(state.allocations):
        if old and new and new.healthy and not old.healthy:
            _check_verdict(world, new)


def may_restart(world, host, alloc_id):
    """Whether enough probes have failed for `check_restart` to act."""
    policy = _check_restart(world.groups[alloc_id])
    failures = sum(not each.has_passed for each in host.driver.probes[alloc_id])
    return policy and failures >= policy.limit


def unmet(world):
    """Yields (rule, detail) for each running copy that is not registered as it really is."""
    for host in world.nodes:
        for process in host.driver.running():
            alloc_id = process.spec.alloc_id
            if process.spec.task != LISTENER or not service_of(group := world.groups[alloc_id]):
                continue
            (port,) = (each.value for each in process.spec.ports if each.label == "http")
            is_failing = process.is_sick and service_of(group).checks
            wanted = [(host.address, port, "critical" if is_failing else "passing")]
            registered = world.server.state.instances_of_allocation[alloc_id]
            if (found := [(r.address, r.port, r.health) for r in registered]) != wanted:
                detail = f"{short(alloc_id)} has {found}, and not {wanted}"
                yield "each copy is registered once, with its true health", detail
            if process.is_sick and _check_restart(group):
                yield "check_restart restarts a sick task", short(alloc_id)


def _check_registration(world, state, registration):
    allocation, name = state.allocations.get(registration.alloc_id), short(registration.alloc_id)
    is_live = allocation and allocation.is_live
    world.require(is_live, "a registration belongs to a live allocation", name)
    if is_live and registration.health == "passing":
        world.require(not allocation.silent_since, "no copy on a silent node is passing", name)
        if _has_check(world, allocation):
            has_passed = _first_pass(world, allocation) is not None
            world.require(has_passed, "a passing copy has passed its check", name)


def _check_verdict(world, allocation):
    if not _has_check(world, allocation):
        return
    group, passed_at = world.groups[allocation.id], _first_pass(world, allocation)
    policy = group.update if allocation.deployment_id else group.migrate
    judged_at = to_instant(allocation.deployment_status.timestamp) + MILLISECOND  # it is rounded
    world.require(
        passed_at is not None and passed_at + policy.min_healthy_time <= judged_at,
        "a healthy copy has passed its check for min_healthy_time",
        short(allocation.id),
    )


def _has_check(world, allocation):
    service = service_of(world.groups[allocation.id])
    return service and service.checks


def _check_restart(group):
    service = service_of(group)
    return service.checks[0].check_restart if service and service.checks else None


def _first_pass(world, allocation):
    """When a probe of the allocation first passed, if one has."""
    (host,) = (each for each in world.nodes if each.name == allocation.node_name)
    return next((each.time for each in host.driver.probes[allocation.id] if each.has_passed), None)
