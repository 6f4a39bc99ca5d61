"""What a node registers, and what its checks bring about. The test decides what a probe finds."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from steppe.client.context.hooks import TaskHook
from steppe.client.integrations.services import checks as check_hooks
from steppe.client.policy import endpoints
from steppe.client.policy.records import AllocState, DesiredAlloc, TaskRecord
from steppe.client.policy.resolved_services import ResolvedService
from steppe.discovery.probes import ProbeResult
from steppe.model.allocated import AllocatedPort
from steppe.model.allocation import AllocDeploymentStatus
from steppe.model.network import NetworkStatus
from steppe.model.policies import MigrateStrategy, UpdateStrategy
from steppe.model.service import CheckRestart, Service, ServiceCheck
from steppe.model.time import SECOND
from steppe.protocol.calls import ReadChecks
from tests.client.bench import allocation, job, restarts, scenario, task, with_hooks

PORTS = (AllocatedPort(label="http", value=20000, host_ip="10.0.0.1", to=80),)
UPDATE = UpdateStrategy(min_healthy_time=10 * SECOND, healthy_deadline=60 * SECOND)
MIGRATE = MigrateStrategy(healthy_deadline=60 * SECOND)


def check(name="alive", **fields):
    return ServiceCheck(name=name, type="tcp", interval=5 * SECOND, timeout=SECOND, **fields)


def service(*checks, **fields):
    defaults = {"name": "web", "provider": "nomad", "port_label": "http"}
    return Service(checks=checks, **defaults | fields)


def serving(*checks, **fields):
    return task(services=(service(*checks, task_name="main"),), **fields)


@pytest.fixture
def failing(monkeypatch):
    """The names of the checks that fail."""

    async def probe(check, address, port):
        return ProbeResult("failure" if check.name in names else "success", f"{address}:{port}")

    names = set()
    monkeypatch.setattr(check_hooks, "probe", probe)
    return names


def instances(bench):
    return bench.server.reports["a1"].services


def health(bench):
    return [each.health for each in instances(bench)]


@scenario
async def test_an_instance_is_named_as_in_nomad_and_keeps_its_id_when_promoted(bench):
    tags = {"tags": ("live", "${NOMAD_META_tier}"), "canary_tags": ("new",)}
    shared = service(name="${NOMAD_JOB_ID}-${node.unique.name}", **tags)
    own = service(task_name="main", tags=("${COLOUR}", "${unknown}"))
    spec = job(
        task(services=(own,), env={"COLOUR": "red"}), services=(shared,), meta={"tier": "front"}
    )
    await bench.assign(spec, ports=PORTS, deployment_status=AllocDeploymentStatus(canary=True))
    assert [(each.id, each.tags, each.address, each.port) for each in instances(bench)] == [
        ("_nomad-task-a1-group-g-web-n1-http", ("new",), "10.0.0.1", 20000),
        ("_nomad-task-a1-main-web-http", ("red", "${unknown}"), "10.0.0.1", 20000),
    ]
    canary = instances(bench)[0]
    await bench.amend(deployment_status=AllocDeploymentStatus())
    assert instances(bench)[0] == replace(canary, tags=("live", "front"))


@scenario
async def test_a_tag_can_use_a_variable_that_only_the_launch_knows(bench):
    class Rendered(TaskHook):
        def amend_spec(self, site, spec):
            return replace(spec, env=spec.env | {"HOST": "shop.test", "SECRET": "hush"})

    standard = bench.integrations
    bench.integrations += (with_hooks(task_hooks=[Rendered()]),)
    await bench.restart()
    own = service(task_name="main", tags=("host=${HOST}",))
    await bench.assign(job(task(services=(own,))), ports=PORTS)
    bench.integrations = standard
    await bench.restart()
    assert instances(bench)[0].tags == ("host=shop.test",)


@pytest.mark.parametrize("reference", ["${WEB_HOST}", '${env["WEB_HOST"]}', "${WEB-HOST}"])
@scenario
async def test_an_update_can_use_a_variable_that_only_the_launch_knows(bench, reference):
    class Rendered(TaskHook):
        def amend_spec(self, site, spec):
            return replace(spec, env=spec.env | rendered)

    def tagged(*tags):
        return job(task(services=(service(task_name="main", tags=tags),)))

    rendered = {"WEB_HOST": "shop.test", "COLOUR": "red"}
    bench.integrations += (with_hooks(task_hooks=[Rendered()]),)
    await bench.restart()
    await bench.assign(tagged("${COLOUR}"), ports=PORTS)
    rendered["COLOUR"] = "not the running task's"
    await bench.assign(tagged("${COLOUR}", reference), ports=PORTS)
    assert instances(bench)[0].tags == ("red", "shop.test")
    await bench.restart()
    assert instances(bench)[0].tags == ("red", "shop.test")
    assert bench.driver.history == ["start main"]


@scenario
async def test_an_instance_is_critical_while_no_task_runs_for_it(bench):
    tasks = task("init", "prestart"), serving(restart_policy=restarts(1, delay=5))
    await bench.assign(job(*tasks, services=(service(name="all"),)), ports=PORTS)
    assert health(bench) == ["critical"]
    await bench.exit("init")
    assert health(bench) == ["passing", "passing"]
    await bench.exit(code=1)
    assert health(bench) == ["critical", "critical"]
    await sleep(7)
    assert health(bench) == ["passing", "passing"]
    await bench.exit(code=1)
    assert health(bench) == []


@scenario
async def test_instances_are_withdrawn_before_the_shutdown_delay(bench):
    tasks = task("boss", leader=True), serving(shutdown_delay=30 * SECOND)
    await bench.assign(job(*tasks, kind="batch"), ports=PORTS)
    assert health(bench) == ["passing"]
    await bench.exit("boss")
    assert (health(bench), bench.running()) == ([], ["main"])


@scenario
async def test_only_a_change_of_health_is_stored_or_reported(bench, failing):
    await bench.assign(job(serving(check())), ports=PORTS)
    assert health(bench) == ["critical"]
    await sleep(2)
    report = bench.server.reports["a1"]
    await sleep(60)
    await bench.restart()
    (stored,) = (await bench.call(ReadChecks(alloc_id="a1"))).results
    await sleep(60)
    assert (health(bench), stored.status) == (["passing"], "success")
    assert bench.server.reports["a1"] == report
    failing.add("alive")
    await sleep(5)
    assert health(bench) == ["critical"]
    (result,) = (await bench.call(ReadChecks(alloc_id="a1"))).results
    assert (result.status, result.output) == ("failure", "10.0.0.1:20000")


@scenario
async def test_a_check_that_an_update_adds_counts_once_it_has_been_probed(bench, failing):
    await bench.assign(job(serving(check())), ports=PORTS)
    await sleep(2)
    failing.add("new")
    hasty = replace(UPDATE, min_healthy_time=0)
    updated = job(serving(check(), check("new")), update=hasty)
    await bench.assign(updated, ports=PORTS, deployment_id="d2")
    assert (health(bench), bench.healthy()) == (["passing"], None)
    await sleep(2)
    assert (health(bench), bench.healthy()) == (["critical"], None)


@scenario
async def test_an_initial_status_holds_until_the_first_probe(bench, failing):
    failing.add("alive")
    await bench.assign(job(serving(check(initial_status="passing"))), ports=PORTS)
    assert health(bench) == ["passing"]
    await sleep(2)
    assert health(bench) == ["critical"]


GATES = {  # the failing check's service, the group's policy, the verdict
    "a deployment": (service(check()), {"update": UPDATE}, False),
    "a drain": (service(check()), {"migrate": MIGRATE}, False),
    "an ignored check": (service(check(on_update="ignore")), {"update": UPDATE}, True),
    "Consul's check": (service(check(), provider="consul"), {"update": UPDATE}, True),
    "task states": (
        service(check()), {"update": replace(UPDATE, health_check="task_states")}, True,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", GATES)
@scenario
async def test_what_a_failing_check_holds_up(bench, failing, case):
    offered, policy, verdict = GATES[case]
    failing.add("alive")
    deployment_id = "d1" if "update" in policy else ""
    await bench.assign(job(services=(offered,), **policy), ports=PORTS, deployment_id=deployment_id)
    await sleep(61)
    assert bench.healthy() is verdict
    if case == "a deployment":
        assert bench.state().events[-1].message.startswith('Check "alive" not passing for')


@scenario
async def test_a_failing_probe_starts_the_healthy_time_again(bench, failing):
    await bench.assign(job(serving(check()), update=UPDATE), ports=PORTS, deployment_id="d1")
    await sleep(2)
    failing.add("alive")
    await sleep(5)
    failing.clear()
    await sleep(12)
    assert bench.healthy() is None
    await sleep(3)
    assert bench.healthy() is True


@scenario
async def test_check_restart_waits_out_its_grace_and_uses_the_restart_policy(bench, failing):
    failing.add("alive")
    watched = check(check_restart=CheckRestart(limit=3, grace=20 * SECOND))
    await bench.assign(job(serving(watched, restart_policy=restarts(1))), ports=PORTS)
    await sleep(29)
    assert "Restart Signaled" not in bench.events()
    await sleep(6)
    assert bench.state().restarts == 1
    assert 'healthcheck: check "alive" unhealthy' in [
        e.restart_reason for e in bench.state().events
    ]
    await sleep(25)
    assert bench.status() == "running"
    await sleep(10)
    assert (bench.status(), bench.events()[-1]) == ("failed", "Not Restarting")


@pytest.mark.parametrize(("named", "expected"), [("", [1, 1]), ("other", [0, 1])])
@scenario
async def test_check_restart_in_a_group_needs_failures_in_a_row(bench, failing, named, expected):
    watched = check(task_name=named, check_restart=CheckRestart(limit=2, grace=0))
    tasks = [task(name, restart_policy=restarts(5)) for name in ("main", "other")]
    await bench.assign(job(*tasks, services=(service(watched),)), ports=PORTS)
    await sleep(2)
    for seconds in (5, 5, 10):
        assert bench.state("other").restarts == 0
        failing.add("alive")
        await sleep(seconds)
        failing.clear()
        await sleep(5)
    assert [bench.state(name).restarts for name in ("main", "other")] == expected


@scenario
async def test_a_service_without_an_address_says_so_once(bench):
    await bench.assign(job(services=(service(address_mode="alloc"),)), ports=PORTS)
    await bench.restart()
    assert (instances(bench), bench.events().count("Service Not Registered")) == ((), 1)
    assert 'address_mode "alloc" needs a group network' in bench.state().events[-1].message


@scenario
async def test_a_service_that_gets_an_address_is_no_longer_a_problem(bench):
    await bench.assign(job(services=(service(address_mode="alloc"),)), ports=PORTS)
    await bench.assign(job(services=(service(),)), ports=PORTS)
    assert len(instances(bench)) == 1
    assert bench.state().events[-1].message.startswith("Resolved: Service ")


HOST, GROUP, CONTAINER = ("10.0.0.1", 20000), ("172.26.64.2", 80), ("172.17.0.2", 80)
MODES = {  # the service, its check, the task's config; where the service and the check are
    "by default": ({}, {}, {}, HOST, HOST),
    "alloc": ({"address_mode": "alloc"}, {}, {}, GROUP, HOST),
    "alloc_ipv6": ({"address_mode": "alloc_ipv6"}, {}, {}, ("fd00::2", 80), HOST),
    "a check's own": ({}, {"address_mode": "alloc", "port_label": "9"}, {}, HOST, (GROUP[0], 9)),
    "driver": ({"address_mode": "driver"}, {"address_mode": "driver"}, {}, CONTAINER, CONTAINER),
    "a named network": ({}, {}, {"network_mode": "weave"}, CONTAINER, HOST),
    "an address": ({"address": "db.test"}, {}, {}, ("db.test", 20000), ("db.test", 20000)),
    "a number": ({"port_label": "9"}, {}, {}, ("10.9.9.9", 9), ("10.9.9.9", 9)),
    "no port": ({"port_label": ""}, {"port_label": "http"}, {}, ("10.9.9.9", 0), HOST),
    "port_map": (
        {"address_mode": "driver", "port_label": "db"}, {}, {"port_map": [{"db": 5432}]},
        (CONTAINER[0], 5432), ("10.0.0.1", 20001),
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", MODES)
def test_address_modes(case):
    of_service, of_check, config, *expected = MODES[case]
    spec = job(main := task(config=config))
    ports = (*PORTS, AllocatedPort(label="db", value=20001, host_ip="10.0.0.1", task="main"))
    orders = DesiredAlloc(allocation=allocation(spec, ports=ports), job=spec)
    progress = AllocState(
        sequence=1,
        tasks={"main": TaskRecord(address=CONTAINER[0])},
        network=NetworkStatus(address=GROUP[0], address_ipv6="fd00::2"),
    )
    offer = ResolvedService("id", main, service(**of_service), {})
    assert expected == [
        endpoints.of_service(orders, progress, offer, "10.9.9.9"),
        endpoints.of_check(orders, progress, offer, check(**of_check), "10.9.9.9"),
    ]
