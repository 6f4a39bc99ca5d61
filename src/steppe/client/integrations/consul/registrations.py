"""An allocation's services as Consul is to have them now."""

from collections.abc import Mapping, Sequence

from steppe.client.integrations.consul.connect_entries import connect_part
from steppe.client.policy import endpoints
from steppe.client.policy.records import AllocState, DesiredAlloc
from steppe.client.policy.resolved_services import ResolvedService
from steppe.consul.entries import (
    CHECK_PREFIX,
    Bearer,
    Document,
    Entry,
    Report,
    network_check,
    script_check,
    without_blanks,
)
from steppe.model.errors import Invalid
from steppe.model.service import ServiceCheck

_CONSULS_HOST = "127.0.0.1"  # where a check goes if its port is a bare number
_NOT_RUNNING = Report("critical", "The task is not running")


def is_due(state: AllocState, resolved: ResolvedService) -> bool:
    """Consul cannot tell that a task is down, so a task's service is there only while it is up."""
    if state.ending:
        return False
    return state.tasks[resolved.task.name].is_up if resolved.task else state.launches > 0


def entries(
    desired: DesiredAlloc,
    state: AllocState,
    resolved_services: Sequence[ResolvedService],
    reports: Mapping[str, Report],
    *,
    all_have_identity: bool,
) -> dict[str, Entry]:
    """One that has no address is left out. `services.derive` tells why."""
    found = {}
    for resolved in (each for each in resolved_services if each.in_consul and is_due(state, each)):
        try:
            service, checks = registration(desired, state, resolved)
        except Invalid:
            continue
        has_identity = all_have_identity or resolved.service.identity
        found[resolved.id] = Entry(
            service=service,
            checks=checks,
            moving=frozenset(key for key, each in resolved.checks.items() if _may_move(each)),
            reports=_reports(state, resolved, reports),
            bearer=Bearer(desired.allocation.id, resolved.service.name) if has_identity else None,
        )
    return found


def registration(
    desired: DesiredAlloc, state: AllocState, resolved: ResolvedService
) -> tuple[Document, dict[str, Document]]:
    """The service, and its checks by ID. Raises Invalid."""
    service = resolved.service
    address, port = endpoints.of_service(desired, state, resolved, node_address="")
    weights = service.weights and {
        "Passing": service.weights.passing,
        "Warning": service.weights.warning,
    }
    tagged = {name: _tagged(text, port) for name, text in service.tagged_addresses.items()}
    document: Document = {
        "ID": resolved.id,
        "Name": service.name,
        "Kind": service.kind,
        "Tags": list(service.tags),
        "Meta": service.meta | {"external-source": "nomad"},
        "Address": address,
        "Port": port,
        "TaggedAddresses": tagged,
        "Weights": weights,
        "EnableTagOverride": service.enable_tag_override,
    }
    if service.connect:
        part = connect_part(desired, resolved.id, resolved.variables)
        document |= part | {"TaggedAddresses": part.get("TaggedAddresses", {}) | tagged}
    checks = {
        key: _check(desired, state, resolved, check)
        for key, check in resolved.checks.items()
        if key.startswith(CHECK_PREFIX)  # a sidecar's is in the Connect part
    }
    return without_blanks(document), checks


def is_script(check: ServiceCheck) -> bool:
    return check.type.lower() == "script"


def _check(
    desired: DesiredAlloc, state: AllocState, resolved: ResolvedService, check: ServiceCheck
) -> Document:
    if is_script(check):
        return script_check(check)
    return network_check(check, *endpoints.of_check(desired, state, resolved, check, _CONSULS_HOST))


def _may_move(check: ServiceCheck) -> bool:
    return check.address_mode not in ("", "host") and not is_script(check)


def _reports(
    state: AllocState, resolved: ResolvedService, known: Mapping[str, Report]
) -> dict[str, Report]:
    reports = {}
    for key, check in resolved.checks.items():
        if is_script(check):
            record = state.tasks[check.task_name]
            if record.stage != "running" and record.state.started_at:
                reports[key] = _NOT_RUNNING
            elif key in known:
                reports[key] = known[key]
    return reports


def _tagged(text: str, usual_port: int) -> Document:
    """From "HOST", "HOST:PORT", an IPv6 address, or "[ADDRESS]:PORT"."""
    host, _, port = text.rpartition(":")
    if not host or (":" in host and not host.endswith("]")):
        return {"Address": text.strip("[]"), "Port": usual_port}
    return {"Address": host.strip("[]"), "Port": endpoints.port_number(port)}
