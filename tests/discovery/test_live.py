"""Discovery on real agents: the API, both command lines and `dig`."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request

import pytest

from tests.live import LiveAgent, free_port, steppe, wait_for

IDLE = ["/bin/sh", "-c", "echo $WHERE $STEPPE_DNS_DOMAIN; exec sleep 3600"]


def job(name, command, service, count=1):
    return f"""job "{name}" {{
      group "g" {{
        count = {count}
        network {{
          port "http" {{}}
        }}
        service {{
          name     = "{name}"
          provider = "nomad"
          port     = "http"
          address  = "127.0.0.1"
          {service}
        }}
        task "t" {{
          driver = "raw_exec"
          env {{
            WHERE = "${{STEPPE_DNS_ADDR}}"
          }}
          config {{
            command = "{command[0]}"
            args    = {json.dumps(command[1:])}
          }}
        }}
      }}
    }}"""


def checked(name, directory):
    serve = "-m", "http.server", "-b", "127.0.0.1", "-d", str(directory), "${NOMAD_PORT_http}"
    check = 'check {\n type = "http"\n path = "/up"\n interval = "1s"\n timeout = "20s"\n }'
    return job(name, [sys.executable, *serve], check)


def need(program):
    if not shutil.which(program):
        pytest.skip(f"needs `{program}` on PATH")


def dig(port, *question):
    command = ["dig", "-r", "@127.0.0.1", "-p", str(port), "+short", "+time=20", *question]
    return subprocess.check_output(command, text=True).splitlines()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """An agent with three instances of "shop"."""
    port = free_port()
    with LiveAgent(tmp_path_factory.mktemp("shop"), config=f"dns {{ port = {port} }}") as agent:
        agent.dns_port = port
        agent.submit(job("shop", IDLE, 'tags = ["all", "n${NOMAD_ALLOC_INDEX}"]', count=3))
        wait_for(lambda: len(agent.get("/v1/service/shop?passing")) == 3, "instances")
        yield agent


def test_dig_sees_an_instance_leave_and_return_with_its_check(start_agent, tmp_path):
    need("dig")
    ports = free_port(), free_port()
    server = start_agent("server", client=False, config=f"dns {{ port = {ports[0]} }}")
    node = start_agent(server=False, join=server, config=f"dns {{ port = {ports[1]} }}")

    def everywhere(expected):
        for port in ports:
            wait_for(lambda port=port: dig(port, "web.service.steppe") == expected, expected)
            assert dig(port, "+tcp", "WEB.service.default.steppe") == expected
        assert len(server.get("/v1/service/Web?passing")) == len(expected)

    (up := tmp_path / "up").touch()
    server.submit(checked("Web", tmp_path))
    everywhere(["127.0.0.1"])
    (first,) = server.get("/v1/service/Web")
    (location,) = dig(ports[1], "_web._tcp.service.steppe", "SRV")
    assert location.split()[2] == str(first["Port"])
    assert dig(ports[1], location.split()[3]) == ["127.0.0.1"]

    up.unlink()
    everywhere([])
    assert "Status     = failure" in server.cli("alloc", "checks", first["AllocID"][:8]).stdout
    assert "healthiness  failure" in server.cli("alloc", "status", first["AllocID"]).stdout
    up.touch()
    everywhere(["127.0.0.1"])

    (before,) = server.get("/v1/service/Web")
    node.stop(signal.SIGKILL)
    node.start()
    checks = f"/v1/client/allocation/{first['AllocID']}/checks"
    wait_for(lambda: all(each["Output"] for each in node.get(checks).values()), "a new probe")
    everywhere(["127.0.0.1"])
    assert server.get("/v1/service/Web") == [before]
    assert before["CreateIndex"] == first["CreateIndex"]

    server.stop(signal.SIGKILL)
    assert dig(ports[1], "web.service.steppe") == ["127.0.0.1"]


def test_a_configured_port_that_is_taken_stops_the_agent(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", port := free_port()))
        agent = LiveAgent(tmp_path, config=f"dns {{ port = {port} }}")
        done = steppe("agent", f"-config={agent.config_file}", check=False)
    assert done.returncode == 1
    assert f"cannot listen for DNS on 127.0.0.1:{port}: Address already in use" in done.stderr


def test_a_task_finds_the_listener_in_its_environment(shop):
    path = f"/v1/client/fs/cat/{shop.allocs('shop')[0]['ID']}?path=alloc/logs/t.stdout.0"
    said = wait_for(lambda: shop.raw("GET", path)[2], "the task's output")
    assert said.decode().split() == [f"127.0.0.1:{shop.dns_port}", "steppe"]


def test_instances_are_listed_by_service_job_and_allocation(shop):
    listed = [{"ServiceName": "shop", "Tags": ["all", "n0", "n1", "n2"]}]
    assert shop.get("/v1/services?prefix=sh") == [{"Namespace": "default", "Services": listed}]
    instances = shop.get("/v1/service/shop")
    assert instances == shop.get("/v1/job/shop/services")
    assert instances == shop.get("/v1/service/shop?namespace=*")
    assert instances[:1] == shop.get(f"/v1/allocation/{instances[0]['AllocID']}/services")
    assert instances[:2] == shop.get("/v1/service/shop?per_page=2")
    assert shop.get("/v1/service/shop?namespace=other") == shop.get("/v1/service/absent") == []


def test_a_key_keeps_its_choice_among_what_the_filter_leaves(shop):
    def chosen(query):
        return [each["Tags"][1] for each in shop.get(f"/v1/service/shop?choose={query}")]

    first, second = chosen("2|key")
    assert chosen("1|key") == [first]
    assert chosen(f"1|key&filter={first}+not+in+Tags") == [second]
    assert len({chosen(f"1|{key}")[0] for key in range(60)}) == len(chosen("9|key")) == 3


REFUSALS = [
    ("GET", "service/shop?choose=2", 400, '"choose" must be a number and a key'),
    ("GET", "service/shop?choose=-1|a", 400, '"choose" must be a number and a key'),
    ("GET", "service/shop?passing=maybe", 400, '"passing" must be true or false'),
    ("GET", "job/absent/services", 404, "job not found"),
    ("GET", "allocation/absent/services", 404, "alloc not found"),
    ("GET", "client/allocation/absent/checks", 404, "Unknown allocation"),
    ("DELETE", "service/shop/absent", 404, "service registration not found"),
]


@pytest.mark.parametrize(("method", "path", "status", "cause"), REFUSALS)
def test_refusals(shop, method, path, status, cause):
    answered, _, body = shop.raw(method, f"/v1/{path}")
    assert answered == status and cause in body.decode()


def test_a_deletion_is_an_event(shop):
    # Or the node would report it healthy, and any report brings a deleted instance back.
    unjudged = 'update { health_check = "manual" }\ngroup'
    shop.submit(job("stall", IDLE, "").replace("group", unjudged, 1))
    (instance,) = wait_for(lambda: shop.get("/v1/service/stall?passing"), "the instance")
    ambiguous = shop.cli("service", "info", "s", check=False)
    assert ambiguous.returncode == 1 and "matches several services" in ambiguous.stderr
    assert instance["ID"] in shop.cli("service", "info", "-verbose", "sta").stdout
    shop.cli("service", "delete", "stall", instance["ID"])
    assert shop.cli("service", "list").stdout.split()[3:] == ["shop", "[all,n0,n1,n2]"]

    url = f"{shop.address}/v1/event/stream?topic=Service:stall&index={instance['ModifyIndex']}"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, None, 60) as stream:
        events = [json.loads(stream.readline())["Events"][0] for _ in range(2)]
    assert [each["Type"] for each in events] == ["ServiceRegistration", "ServiceDeregistration"]
    assert [each["Payload"]["Service"] for each in events] == [instance, instance]


def test_both_command_lines_show_the_same_instances(shop):
    need("nomad")
    command = ["nomad", "service", "info", f"-address={shop.address}", "shop"]
    theirs = subprocess.check_output(command, text=True).splitlines()[1:]
    ours = shop.cli("service", "info", "-passing", "shop").stdout.splitlines()[1:]
    assert len(ours) == 3
    assert sorted(map(str.split, ours)) == sorted([*each.split(), "passing"] for each in theirs)
