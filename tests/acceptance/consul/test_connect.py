"""Consul Connect: the injected proxy task, its image, its bootstrap file, and traffic.

The Envoy images are stand-ins that print their own name and arguments, and that exit at once,
as Envoy does, if the file given with -c is missing.
"""

import contextlib
import json
import os
import shutil
import socket

import pytest

from tests.acceptance.consul_lab import Relay, checks, services
from tests.acceptance.docker_host import IDLE, IMAGE, docker_host
from tests.acceptance.harness import HOST_IP, Lab, holds, wait_for

ENVOYS = ["1.16.0", "1.15.2", "1.9.1"]
PRIVATE = "127.0.0.1:1/mesh"  # a registry that is never there
IMAGES = [
    *(f"envoyproxy/envoy:v{version}" for version in ("1.16.0", "1.15.2", "1.11.2")),
    *(f"{PRIVATE}/{name}:1.16.0" for name in ("sidecar", "gateway", "mine")),
    f"{PRIVATE}/mine:7",
]
NODE_META = f"""
meta {{
  "connect.sidecar_image" = "{PRIVATE}/sidecar:${{NOMAD_envoy_version}}"
  "connect.gateway_image" = "{PRIVATE}/gateway:${{NOMAD_envoy_version}}"
}}"""
with_node_meta = pytest.mark.usefixtures("node_meta")


@pytest.fixture(scope="module")
def mesh():
    with contextlib.ExitStack() as stack:
        lab = stack.enter_context(contextlib.closing(Lab()))
        consul = lab.consul(hcl=f'addresses {{ http = "127.0.0.1 {HOST_IP}" }}')
        relay = stack.enter_context(Relay(consul))
        # Before 1.8 the `consul` program knows the gateway flag only by its older spelling.
        (shim := lab.root / "consul").write_text(
            '#!/bin/bash\nall="$*"\n'
            f"exec {shutil.which('consul')} ${{all/-gateway mesh/-mesh-gateway}}\n"
        )
        shim.chmod(0o755)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("PATH", str(lab.root), prepend=os.pathsep)
        host = stack.enter_context(docker_host(lab, consul=relay))
        for image in IMAGES:
            host.add_image(image, f'[ -s "$2" ] || exit 1; echo {image} "$@"; {IDLE}')
        yield host, relay


@pytest.fixture
def node_meta():
    """Asks `host` for it."""


@pytest.fixture
def host(mesh, request):
    host, relay = mesh
    relay.envoys = ENVOYS
    configure(host, NODE_META if "node_meta" in request.fixturenames else "")
    yield host
    for stub in host.api.get("/v1/jobs"):
        host.api.delete(f"/v1/job/{stub['ID']}?no_shutdown_delay=true")


@pytest.fixture
def consul(mesh):
    return mesh[1].consul


def configure(host, meta):
    """Restarting the agent is far quicker than starting a second engine."""
    written = (file := host.dir / "agent.hcl").read_text()
    wanted = written.replace(NODE_META, "").replace("client {", "client {" + meta)
    if wanted != written:
        file.write_text(wanted)
        host.restart()


def job(name, connect="sidecar_service {}", service="", script="env; sleep 86400", docker=True):
    return f"""
job "{name}" {{
  group "g" {{
    network {{ mode = "bridge" }}
    restart {{ delay = "1s" }}
    service {{
      name = "{name}"
      port = "9000"
      {service}
      connect {{
        {connect}
      }}
    }}
    task "t" {{
      driver       = "{"docker" if docker else "raw_exec"}"
      kill_timeout = "1s"
      config {{
        {f'image = "{IMAGE}"' if docker else ""}
        command = "busybox"
        args    = ["sh", "-c", "{script}"]
      }}
    }}
  }}
}}"""


def upstream(name):
    return f"""sidecar_service {{
      proxy {{
        upstreams {{
          destination_name = "{name}"
          local_bind_port  = 7000
        }}
      }}
    }}"""


def run(host, name, **options):
    host.submit(job(name, **options))
    return host.running(name, timeout=120)[0]


def starts(host, alloc, count=1, kind="proxy"):
    """Wait until the proxy has started `count` times; return [image, *arguments] of each start."""

    def enough():
        lines = host.stdout(alloc, f"connect-{kind}-{alloc['JobID']}").splitlines()
        return len(lines) >= count and [line.split() for line in lines]

    return wait_for(enough, f"start {count} of the proxy", 120, 0.2)


def service_id(alloc):
    return f"_nomad-task-{alloc['ID']}-group-g-{alloc['JobID']}-9000"


def bootstrap(host, alloc):
    container = f"connect-proxy-{alloc['JobID']}-{alloc['ID']}"
    command = "exec", container, "cat", "/secrets/envoy_bootstrap.json"
    return json.loads(wait_for(lambda: host.docker(*command, check=False), "bootstrap", 60, 0.3))


def speaks_http2(path):
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(10)
        peer.connect(str(path))
        peer.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0")
        return peer.recv(9)[3:4] == b"\4"  # a SETTINGS frame


def test_sidecar_task_and_port_are_injected_once(host):
    host.submit(job("inject").replace("group", 'datacenters = ["nowhere"]\ngroup', 1))
    host.api.put("/v1/jobs", {"Job": host.api.get("/v1/job/inject")})
    (group,) = host.api.get("/v1/job/inject")["TaskGroups"]
    _, proxy = group["Tasks"]
    assert (proxy["Name"], proxy["Kind"]) == ("connect-proxy-inject", "connect-proxy:inject")
    assert proxy["Driver"] == "docker"
    assert proxy["Config"]["image"] == "${meta.connect.sidecar_image}"
    assert (proxy["Resources"]["CPU"], proxy["Resources"]["MemoryMB"]) == (250, 128)
    assert proxy["Lifecycle"] == {"Hook": "prestart", "Sidecar": True}
    ports = group["Networks"][0]["DynamicPorts"]
    assert [(port["Label"], port["To"]) for port in ports] == [("connect-proxy-inject", -1)]


def test_sidecar_is_registered_and_upstreams_reach_the_environment(host, consul):
    alloc = run(host, "front", connect=upstream("back-end"))
    id = service_id(alloc)
    sidecar = wait_for(lambda: services(consul, "front-sidecar-proxy"), "sidecar")
    sidecar = sidecar[f"{id}-sidecar-proxy"]
    (port,) = host.api.get(f"/v1/allocation/{alloc['ID']}")["AllocatedResources"]["Shared"]["Ports"]
    assert sidecar["Kind"] == "connect-proxy"
    assert (sidecar["Address"], sidecar["Port"]) == (HOST_IP, port["Value"])
    proxy = sidecar["Proxy"]
    assert (proxy["DestinationServiceID"], proxy["LocalServicePort"]) == (id, 9000)
    assert proxy["Config"]["bind_port"] == port["Value"]
    upstreams = [(u["DestinationName"], u["LocalBindPort"]) for u in proxy["Upstreams"]]
    assert upstreams == [("back-end", 7000)]
    assert sorted(c["Type"] for c in checks(consul, sidecar["ID"]).values()) == ["alias", "tcp"]
    line = "NOMAD_UPSTREAM_ADDR_back_end=127.0.0.1:7000"
    wait_for(lambda: line in host.stdout(alloc, "t").split(), line)
    host.api.delete("/v1/job/front")
    wait_for(lambda: not services(consul, "front-sidecar-proxy"), "deregistration")


def test_image_is_the_newest_envoy_that_consul_supports_at_the_time(host, mesh):
    assert starts(host, run(host, "newest"))[0] == [
        "envoyproxy/envoy:v1.16.0", "-c", "/secrets/envoy_bootstrap.json",
        "-l", "info", "--concurrency", "1", "--disable-hot-restart",
    ]  # fmt: skip
    mesh[1].envoys = ENVOYS[1:]
    assert starts(host, run(host, "older"))[0][0] == "envoyproxy/envoy:v1.15.2"


@pytest.mark.beyond("Nomad dropped this fallback in 1.6: the proxy task fails to start")
def test_image_falls_back_to_envoy_1_11_2_if_consul_names_no_version(host, mesh):
    mesh[1].envoys = []
    host.submit(job("legacy"))
    (alloc,) = host.running("legacy")
    assert starts(host, alloc)[0][0] == "envoyproxy/envoy:v1.11.2"


def test_bootstrap_names_the_proxy_and_a_socket_that_leads_to_consul(host):
    alloc = run(host, "boot")
    starts(host, alloc)
    config = bootstrap(host, alloc)
    assert config["node"]["id"] == f"{service_id(alloc)}-sidecar-proxy"
    assert config["node"]["cluster"] == "boot"
    admin = config["admin"]["address"]["socket_address"]
    assert (admin["address"], admin["port_value"]) == ("127.0.0.2", 19001)
    relayed = "alloc/tmp/consul_grpc.sock"
    assert relayed in json.dumps(config["static_resources"]["clusters"])
    path = host.data_dir / "alloc" / alloc["ID"] / relayed
    assert speaks_http2(path)
    host.restart()
    wait_for(lambda: speaks_http2(path), "socket after an agent restart")
    assert len(starts(host, alloc)) == 1


def test_traffic_flows_through_the_proxies_until_an_intention_denies_it(host, consul):
    def built_in_proxy(*flags):
        args = json.dumps(["connect", "proxy", f"-http-addr={HOST_IP}:{consul.http_port}", *flags])
        return f"""
        sidecar_task {{
          driver = "raw_exec"
          config {{
            command = "consul"
            args    = {args}
          }}
        }}"""

    # Left to read its registration, this proxy would try to listen on the host's address.
    inbound = built_in_proxy(
        "-service=api", "-service-addr=127.0.0.1:9000", "-listen=:${NOMAD_PORT_connect_proxy_api}"
    )
    serve = "echo hello > local/index.html; exec busybox httpd -f -h local -p 127.0.0.1:9000"
    run(host, "api", connect="sidecar_service {}" + inbound, script=serve, docker=False)
    outbound = built_in_proxy("-sidecar-for=_nomad-task-${NOMAD_ALLOC_ID}-group-g-caller-9000")
    fetch = "busybox timeout 10 busybox wget -qO- $NOMAD_UPSTREAM_ADDR_api || echo refused"
    loop = f"while sleep 0.3; do {fetch}; done"
    alloc = run(host, "caller", connect=upstream("api") + outbound, script=loop, docker=False)

    def answer():
        return host.stdout(alloc, "t").split()[-1:]

    wait_for(lambda: answer() == ["hello"], "answer through the mesh", 120)
    deny = {"SourceName": "caller", "DestinationName": "api", "Action": "deny"}
    intention = consul.api.call("POST", "/v1/connect/intentions", deny)["ID"]
    wait_for(lambda: answer() == ["refused"], "refusal")
    holds(lambda: answer() == ["refused"], "refusal", 3)
    consul.api.delete(f"/v1/connect/intentions/{intention}")
    wait_for(lambda: answer() == ["hello"], "answer once the intention is gone")


def test_proxy_follows_an_upgrade_of_consul_at_its_next_launch(host, mesh):
    mesh[1].envoys = ENVOYS[1:]
    alloc = run(host, "upgrade")
    starts(host, alloc)
    mesh[1].envoys = ENVOYS
    host.cli("alloc", "restart", alloc["ID"], "connect-proxy-upgrade")
    images = [start[0] for start in starts(host, alloc, 2)]
    assert images == ["envoyproxy/envoy:v1.15.2", "envoyproxy/envoy:v1.16.0"]


def test_consul_that_cannot_be_asked_is_no_reason_to_fall_back(host, mesh, monkeypatch):
    def hang_up(_):
        raise ConnectionError

    def events():
        states = (alloc["TaskStates"] for alloc in host.allocs("patient"))
        return json.dumps([each["connect-proxy-patient"] for each in states if each])

    with monkeypatch.context() as patch:
        patch.setattr(mesh[1], "describe", hang_up)
        host.submit(job("patient").replace('{ delay = "1s" }', '{\ndelay = "1s"\nattempts = 99\n}'))
        wait_for(lambda: "cannot ask which Envoy to run" in events(), "failed launch")
    (alloc,) = host.running("patient")
    assert [start[0] for start in starts(host, alloc)] == ["envoyproxy/envoy:v1.16.0"]


@with_node_meta
def test_node_meta_chooses_the_image_unless_sidecar_task_does(host):
    chosen = {}
    for name, tag in ("node", None), ("fixed", "7"), ("varying", "${NOMAD_envoy_version}"):
        task = f'sidecar_task {{\nconfig {{ image = "{PRIVATE}/mine:{tag}" }}\n}}' if tag else ""
        alloc = run(host, name, connect=f"sidecar_service {{}}\n{task}")
        chosen[name] = starts(host, alloc)[0][0].removeprefix(f"{PRIVATE}/")
    assert chosen == {"node": "sidecar:1.16.0", "fixed": "mine:7", "varying": "mine:1.16.0"}


@with_node_meta
def test_gateway_takes_the_gateway_image(host, consul):
    host.submit("""
job "edge" {
  group "g" {
    network {
      mode = "bridge"
      port "wan" {}
    }
    service {
      name = "edge"
      port = "wan"
      connect {
        gateway {
          mesh {}
          proxy {}
        }
      }
    }
  }
}""")
    (alloc,) = host.running("edge", timeout=120)
    assert starts(host, alloc, kind="mesh")[0][0] == f"{PRIVATE}/gateway:1.16.0"
    assert [s["Kind"] for s in services(consul, "edge").values()] == ["mesh-gateway"]


@with_node_meta
def test_image_survives_an_in_place_update_and_a_restart(host, consul):
    alloc = run(host, "again", service='tags = ["old"]')
    (first,) = starts(host, alloc)
    stored = host.api.get("/v1/job/again")
    stored["TaskGroups"][0]["Services"][0]["Tags"] = ["new"]
    host.api.put("/v1/jobs", {"Job": stored})
    wait_for(lambda: [s["Tags"] for s in services(consul, "again").values()] == [["new"]], "update")
    assert [a["ID"] for a in host.allocs("again")] == [alloc["ID"]]
    host.cli("alloc", "restart", alloc["ID"])
    assert starts(host, alloc, 2) == [first, first]
    assert first[0] == f"{PRIVATE}/sidecar:1.16.0"


@with_node_meta
def test_bootstrap_stays_off_the_disk_and_is_written_again_after_a_reboot(host):
    alloc = run(host, "reboot")
    (first,) = starts(host, alloc)
    before = bootstrap(host, alloc)["node"]
    host.stop()
    host.power_off()
    on_disk = list((host.data_dir / "alloc").rglob("envoy_bootstrap.json"))
    host.reboot()
    assert not on_disk
    assert starts(host, alloc, 2)[-1] == first
    assert bootstrap(host, alloc)["node"] == before
    assert [a["ID"] for a in host.running("reboot", timeout=60)] == [alloc["ID"]]
