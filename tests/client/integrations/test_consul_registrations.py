"""From a job's services to what Consul is told, and back from what it finds."""

import pytest
from msgspec.structs import replace

from steppe.client.integrations.consul import registrations
from steppe.client.policy import checks
from steppe.client.policy.records import AllocState, CheckState, DesiredAlloc, Kill, TaskRecord
from steppe.client.policy.resolved_services import resolve_services
from steppe.consul.check_status import CheckStatusFilter
from steppe.consul.services import ListedCheck, network_check
from steppe.model.allocated import AllocatedPort
from steppe.model.connect import Connect, SidecarService
from steppe.model.network import NetworkStatus
from steppe.model.service import CheckRestart, Service, ServiceCheck
from steppe.model.time import SECOND
from tests.client.bench import allocation, job, task

PORTS = (
    AllocatedPort(label="http", value=20000, host_ip="10.0.0.1", to=80),
    AllocatedPort(label="connect-proxy-web", value=20001, host_ip="10.0.0.1"),
)
UP = TaskRecord(stage="running")


def check(kind="tcp", **fields):
    return ServiceCheck(type=kind, interval=5 * SECOND, timeout=SECOND, **fields)


def offered(service, *, in_task=False):
    spec = job(task(services=(service,))) if in_task else job(task(), services=(service,))
    orders = DesiredAlloc(allocation=allocation(spec, ports=PORTS), job=spec)
    return orders, resolve_services(orders, lambda _: {"V": "v"}, {}, registrations.ConsulCatalog())


def entries(service, record=UP, **options):
    orders, found = offered(service, **options)
    network = NetworkStatus(address="172.26.64.2")
    progress = AllocState(sequence=1, tasks={"main": record}, launches=1, network=network)
    listed = registrations.entries(orders, progress, found, {}, all_have_identity=False)
    return list(listed.values())


PLACES = {  # of the service, and of its check; its address and port, and the check's target
    "host": ({"port_label": "http"}, {}, "10.0.0.1", 20000, "10.0.0.1:20000"),
    "a bare number": ({"port_label": "9000"}, {}, None, 9000, "127.0.0.1:9000"),
    "no port": ({}, {"port_label": "http"}, None, None, "10.0.0.1:20000"),
    "an address": ({"port_label": "http", "address": "::1"}, {}, "::1", 20000, "[::1]:20000"),
    "alloc": (
        *({"port_label": "http", "address_mode": "alloc"}, {"address_mode": "alloc"}),
        *("172.26.64.2", 80, "172.26.64.2:80"),
    ),
}


@pytest.mark.parametrize("case", PLACES)
def test_addresses(case):
    of_service, of_check, *expected = PLACES[case]
    (entry,) = entries(Service(name="web", checks=(check(**of_check),), **of_service))
    (sent,) = entry.checks.values()
    assert [entry.service.get("Address"), entry.service.get("Port"), sent["TCP"]] == expected


@pytest.mark.parametrize(
    ("written", "address", "port"),
    [("${V}.example", "v.example", 20000), ("fd00::1", "fd00::1", 20000), ("[::1]:8", "::1", 8)],
)
def test_tagged_addresses(written, address, port):
    (entry,) = entries(Service(name="web", port_label="http", tagged_addresses={"wan": written}))
    assert entry.service["TaggedAddresses"] == {"wan": {"Address": address, "Port": port}}


def test_a_check_holds_only_what_was_set():
    timing = {"Interval": "5s", "Timeout": "1s"}
    http = check("http", path="ok?a=b", header={"A": ("b",)}, tls_server_name="n", body="x")
    assert network_check(http, "h", 1) == timing | {
        "HTTP": "http://h:1/ok?a=b",
        "Header": {"A": ["b"]},
        "TLSServerName": "n",
        "Body": "x",
    }
    assert network_check(check("grpc"), "h", 1) == timing | {"GRPC": "h:1"}
    assert network_check(check("grpc", grpc_service="s"), "h", 1)["GRPC"] == "h:1/s"


@pytest.mark.parametrize("record", [TaskRecord(), replace(UP, kill=Kill(signal_at=9))])
def test_a_tasks_service_goes_while_it_is_not_up_and_a_groups_stays(record):
    assert not entries(Service(name="web"), record, in_task=True)
    assert entries(Service(name="web"), record)


def test_a_sidecars_check_is_awaited_but_registered_by_consul():
    service = Service(
        name="web", port_label="http", connect=Connect(sidecar_service=SidecarService())
    )
    (offer,), (entry,) = offered(service)[1], entries(service)
    assert list(offer.checks) == [f"service:{offer.id}-sidecar-proxy:2"]
    assert not entry.checks and "TCP" in entry.sidecar["Checks"][1]


@pytest.mark.parametrize(("ignore_warnings", "is_restarted"), [(False, True), (True, False)])
def test_a_warning_restarts_unless_it_is_ignored(ignore_warnings, is_restarted):
    watched = check(check_restart=CheckRestart(limit=2, grace=0, ignore_warnings=ignore_warnings))
    state = CheckState(name="c", task="", is_required=True)
    progress = AllocState(sequence=1, tasks={"main": UP}, checks={"c": state})
    for found in "failure", "warning":
        progress = checks.observe(progress, "c", watched, found, SECOND)
    assert bool(progress.tasks["main"].kill) is is_restarted


VIEWS = {  # seconds, status and output; what it counts as
    "never probed": [(0, "critical", "", "pending"), (7, "critical", "", "critical")],
    "passing by an update": [(0, "passing", "", "pending"), (1, "passing", "ok", "passing")],
    "of the last run": [
        (0, "critical", "no", "pending"),
        (5, "critical", "no", "pending"),  # the next probe may not have ended
        (6, "critical", "no", "critical"),
    ],
    "a fresh failure": [(0, "passing", "ok", "passing"), (1, "critical", "no", "critical")],
    "lost and back": [
        (0, "passing", "ok", "passing"),
        (50, None, "", "pending"),
        (51, "critical", "", "pending"),
    ],
}


@pytest.mark.parametrize("case", VIEWS)
def test_only_a_probe_counts(case):
    view = CheckStatusFilter(check())
    for now, status, output, expected in VIEWS[case]:
        assert view.status(status and ListedCheck(status=status, output=output), now) == expected
