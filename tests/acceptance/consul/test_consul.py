"""Services, checks and templates against a real Consul agent."""

import re
import signal
import time
from http.client import HTTPException

import pytest

from tests.acceptance.consul_lab import (
    HTTP_CHECK,
    SYNC,
    checks,
    healthy,
    id_of,
    ok_file,
    passing,
    port_of,
    services,
    started,
    statuses,
    undisturbed,
    web,
)
from tests.acceptance.harness import Api, holds, wait_for


@pytest.fixture(scope="module")
def shared():
    with started() as parts:
        yield parts


@pytest.fixture
def own():
    with started() as parts:
        yield parts


def test_service_is_registered_with_its_tags_meta_address_and_check(shared):
    agent, consul, _ = shared
    block = 'tags = ["a", "n${NOMAD_ALLOC_INDEX}"]\nmeta { node = "${node.unique.name}" }'
    alloc = healthy(agent, consul, "full", service=block)
    (service,) = services(consul, "full").values()
    assert sorted(service["Tags"]) == ["a", "n0"]
    assert service["Meta"] == {"node": "n1", "external-source": "nomad"}
    assert (service["Address"], service["Port"]) == ("127.0.0.1", port_of(agent, alloc))
    (check,) = checks(consul, service["ID"]).values()
    assert check["Name"] == "up"
    ok_file(agent, alloc).unlink()
    wait_for(lambda: statuses(consul, service["ID"]) == {check["CheckID"]: "critical"}, "failure")


def test_ids_name_the_allocation_the_owner_the_service_and_the_port(shared):
    agent, consul, _ = shared
    alloc = healthy(agent, consul, "ids", task='service { name = "portless" }')
    assert list(services(consul, "ids")) == [f"_nomad-task-{alloc['ID']}-group-g-ids-http"]
    found = wait_for(lambda: services(consul, "portless"), "task service")
    assert list(found) == [f"_nomad-task-{alloc['ID']}-t-portless-"]
    (check_id,) = checks(consul, id_of(alloc))
    assert re.fullmatch("_nomad-check-[0-9a-f]{40}", check_id)


def test_tag_change_updates_the_registration_without_a_flap(shared):
    agent, consul, relay = shared
    id = id_of(healthy(agent, consul, "retag", service='tags = ["old"]'))
    with undisturbed(relay, id):
        agent.submit(web("retag", service='tags = ["new"]'))
        wait_for(lambda: services(consul, "retag")[id]["Tags"] == ["new"], "new tag")
    assert list(services(consul, "retag")) == [id]


def test_promotion_swaps_canary_tags_without_a_flap(shared):
    agent, consul, relay = shared
    options = {
        "service": 'tags = ["live"]\ncanary_tags = ["canary"]',
        "group": 'update {\ncanary = 1\nmin_healthy_time = "1s"\n}',
    }
    old = healthy(agent, consul, "canary", **options)
    agent.submit(web("canary", task='env { V = "2" }', **options))
    (id,) = {id_of(a) for a in agent.running("canary", 2)} - {id_of(old)}

    def deployment():
        latest = agent.api.get("/v1/job/canary/deployment")
        return latest["JobVersion"] == 1 and latest["TaskGroups"]["g"]["HealthyAllocs"] and latest

    deployment_id = wait_for(deployment, "healthy canary")["ID"]
    assert passing(consul, id) and services(consul, "canary")[id]["Tags"] == ["canary"]
    with undisturbed(relay, id):
        body = {"DeploymentID": deployment_id, "All": True}
        agent.api.put(f"/v1/deployment/promote/{deployment_id}", body)
        wait_for(lambda: services(consul, "canary")[id]["Tags"] == ["live"], "live tag")
        wait_for(lambda: list(services(consul, "canary")) == [id], "end of the old service")


def test_service_leaves_consul_a_shutdown_delay_before_the_task_ends(shared):
    agent, consul, _ = shared
    alloc = healthy(agent, consul, "drain", group='shutdown_delay = "10s"')
    server = Api(f"http://127.0.0.1:{port_of(agent, alloc)}")
    stopped = time.monotonic()
    agent.api.delete("/v1/job/drain")
    wait_for(lambda: not services(consul, "drain"), "deregistration", 8)
    with pytest.raises((OSError, HTTPException)):
        holds(lambda: server.raw("GET", "/ok")[0] == 200, "serving", 40)
    assert time.monotonic() - stopped >= 9
    wait_for(lambda: agent.allocs("drain", "complete"), "end of the task")
    assert not checks(consul, id_of(alloc))


def test_script_check_runs_in_the_task_and_reports_exit_code_and_output(shared):
    agent, consul, _ = shared
    script = """check {
      type     = "script"
      task     = "t"
      command  = "/bin/sh"
      args     = ["-c", "echo from $NOMAD_TASK_NAME; exit $(cat $NOMAD_TASK_DIR/ok || echo 2)"]
      interval = "1s"
      timeout  = "10s"
    }"""
    alloc = healthy(agent, consul, "script", check=script)
    ((check_id, check),) = checks(consul, id_of(alloc)).items()
    assert check["Output"].strip() == "from t"
    for code, status in ("1", "warning"), ("2", "critical"), ("0", "passing"):
        ok_file(agent, alloc).write_text(code)
        wait_for(lambda: statuses(consul, id_of(alloc)) == {check_id: status}, status)  # noqa: B023


def test_check_restart_restarts_a_task_whose_check_fails(shared):
    agent, consul, _ = shared
    check = HTTP_CHECK % 'check_restart {\nlimit = 2\ngrace = "10s"\n}'
    alloc = healthy(agent, consul, "sick", check=check, group='restart { delay = "1s" }')

    def restarts():
        return agent.allocs("sick")[0]["TaskStates"]["t"]["Restarts"]

    holds(lambda: restarts() == 0, "no restart while healthy", 3)
    ok_file(agent, alloc).unlink()
    wait_for(restarts, "restart", 60)
    wait_for(lambda: passing(consul, id_of(alloc)), "recovery")
    assert [a["ID"] for a in agent.allocs("sick")] == [alloc["ID"]]


def test_check_restart_that_an_update_adds_takes_effect(shared):
    agent, consul, _ = shared
    alloc = healthy(agent, consul, "ailing")
    ok_file(agent, alloc).unlink()
    agent.submit(web("ailing", check=HTTP_CHECK % 'check_restart {\nlimit = 1\ngrace = "0s"\n}'))

    def is_restarted():
        events = agent.api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"]["t"]["Events"]
        return any('check "up" unhealthy' in each["DisplayMessage"] for each in events)

    wait_for(is_restarted, "restart", 60)
    agent.api.delete("/v1/job/ailing")


def test_template_waits_for_a_key_and_follows_keys_and_healthy_services(shared):
    agent, consul, _ = shared
    backend = healthy(agent, consul, "backend")
    template = """template {
      data        = "{{ key `app/color` }}{{ range service `backend` }} {{ .Port }}{{ end }}"
      destination = "local/out"
      change_mode = "noop"
    }"""
    agent.submit(web("reader", task=template))
    wait_for(lambda: agent.allocs("reader"), "placement")
    holds(lambda: agent.allocs("reader", "pending"), "waiting for the key", 3)
    consul.api.put("/v1/kv/app/color", b"red")
    (reader,) = agent.running("reader")
    assert agent.read(reader, "t/local/out") == f"red {port_of(agent, backend)}"
    consul.api.put("/v1/kv/app/color", b"blue")
    ok_file(agent, backend).unlink()
    wait_for(lambda: agent.read(reader, "t/local/out") == "blue", "new rendering", 60)


def test_sync_repairs_its_own_entries_and_leaves_the_rest(shared):
    agent, consul, _ = shared
    lost, kept = (id_of(healthy(agent, consul, name)) for name in ("lost", "kept"))
    register = "/v1/agent/service/register"
    consul.api.put(register, {"Name": "foreign", "Check": {"TTL": "1h"}})
    consul.api.put("/v1/agent/check/register", {"Name": "extra", "TTL": "1h", "ServiceID": kept})
    consul.api.put(f"/v1/agent/service/maintenance/{kept}?enable=true")
    before = set(checks(consul, kept))
    assert len(before) == 3
    orphan = "_nomad-task-00000000-0000-0000-0000-000000000000-t-orphan-"
    consul.api.put(register, {"Name": "orphan", "ID": orphan})
    consul.api.put(f"/v1/agent/service/deregister/{lost}")

    wait_for(lambda: passing(consul, lost), "return of the deleted service", SYNC)
    wait_for(lambda: not services(consul, "orphan"), "removal of the orphan", SYNC)
    holds(lambda: set(checks(consul, kept)) == before, "maintenance and the extra check", 2)
    assert services(consul, "foreign") and checks(consul, "foreign")


@pytest.mark.beyond("Nomad replaces all checks when it updates a service, ending maintenance")
def test_maintenance_mode_survives_a_tag_change(shared):
    agent, consul, _ = shared
    id = id_of(healthy(agent, consul, "maint", service='tags = ["old"]'))
    consul.api.put(f"/v1/agent/service/maintenance/{id}?enable=true")
    agent.submit(web("maint", service='tags = ["new"]'))
    wait_for(lambda: services(consul, "maint")[id]["Tags"] == ["new"], "new tag")
    holds(lambda: f"_service_maintenance:{id}" in checks(consul, id), "maintenance mode", 2)


@pytest.mark.parametrize("sig", [signal.SIGTERM, signal.SIGKILL], ids=lambda sig: sig.name)
def test_agent_restart_leaves_registrations_alone(own, sig):
    agent, consul, relay = own
    id = id_of(healthy(agent, consul, "web", service='tags = ["old"]'))
    with undisturbed(relay, id):
        agent.restart(sig)
        agent.submit(web("web", service='tags = ["new"]'))  # shows that it syncs again
        wait_for(lambda: services(consul, "web")[id]["Tags"] == ["new"], "new tag", 60)
    agent.api.delete("/v1/job/web")
    wait_for(lambda: not services(consul, "web"), "deregistration")


def test_services_return_to_a_consul_that_lost_its_state(own):
    agent, consul, _ = own
    alloc = healthy(agent, consul, "web")
    before = statuses(consul, id_of(alloc))
    consul.power_off()
    holds(lambda: agent.allocs("web", "running"), "running without Consul", 3)
    consul.start()
    wait_for(lambda: statuses(consul, id_of(alloc)) == before, "same service and check", SYNC)
    assert agent.allocs("web")[0]["TaskStates"]["t"]["Restarts"] == 0
