"""The docker driver, against a real engine."""

import signal
import subprocess

import pytest

from tests.acceptance.docker_host import IDLE, INFRA_IMAGE, docker_host
from tests.acceptance.drivers.docker_jobs import SERVE, job, network, page, task
from tests.acceptance.harness import Api, free_port, need, wait_for

UNSAVED = pytest.mark.beyond("Nomad fails the allocation: it saves its address only once a minute")


@pytest.fixture(scope="module")
def host():
    with docker_host() as host:
        yield host


def test_container_gets_ports_environment_limits_logs_and_exec(host):
    script = f"echo $NOMAD_PORT_http $NOMAD_ALLOC_DIR $NOMAD_SECRETS_DIR; echo oops >&2; {SERVE}"
    host.submit(job("web", network("host"), task("t", script, config='ports = ["http"]')))
    (alloc,) = host.running("web", timeout=60)
    assert page(host, alloc) == "hello-t"
    assert host.read(alloc, "t/local/index.html") == "hello-t\n"
    assert wait_for(lambda: host.stdout(alloc, "t"), "stdout") == "8080 /alloc /secrets\n"
    assert wait_for(lambda: host.read(alloc, "alloc/logs/t.stderr.0"), "stderr") == "oops\n"
    (container,) = host.containers(alloc)
    assert container["Name"] == f"/t-{alloc['ID']}"
    assert container["HostConfig"]["Memory"] == 64 << 20
    command = "sh", "-c", "cat /local/index.html; exit 3"
    done = host.cli("alloc", "exec", "-i=false", "-t=false", alloc["ID"], *command, check=False)
    assert (done.returncode, done.stdout) == (3, "hello-t\n")
    host.api.delete("/v1/job/web")
    wait_for(lambda: not host.containers(alloc), "removal of the container", 60, 0.3)


def test_exit_code_of_the_container_fails_the_task(host):
    once = "restart { attempts = 0 }\nreschedule { attempts = 0 }"
    host.submit(job("exits", once, task("t", "exit 7"), type="batch"))
    (alloc,) = wait_for(lambda: host.allocs("exits", "failed"), "failed allocation", 60)
    events = alloc["TaskStates"]["t"]["Events"]
    assert [e["ExitCode"] for e in events if e["Type"] == "Terminated"] == [7]


@pytest.mark.beyond("Nomad sometimes leaves the log empty when the container exits at once")
def test_output_of_short_lived_containers_is_kept(host):
    host.submit(job("brief", "count = 12", task("t", "echo done"), type="batch"))
    wait_for(lambda: len(host.allocs("brief", "complete")) == 12, "finished tasks", 180)
    for alloc in host.allocs("brief"):
        wait_for(lambda: host.stdout(alloc, "t") == "done\n", "output", 10)  # noqa: B023


def test_bridge_group_shares_the_network_of_a_labelled_infra_container(host):
    fetch = f"until wget -qO- 127.0.0.1:8080; do sleep 1; done; {IDLE}"
    host.submit(job("pair", network("bridge"), task("server", SERVE), task("client", fetch)))
    (alloc,) = host.running("pair", timeout=90)
    assert wait_for(lambda: host.stdout(alloc, "client"), "fetch", 60) == "hello-server\n"
    assert page(host, alloc) == "hello-server"
    containers = host.containers(alloc)
    (infra,) = [c for c in containers if c["Config"]["Image"] == INFRA_IMAGE]
    modes = [c["HostConfig"]["NetworkMode"] for c in containers if c is not infra]
    assert modes == [f"container:{infra['Id']}"] * 2
    host.api.delete("/v1/job/pair")
    wait_for(lambda: not host.containers(alloc), "removal of all three containers", 60, 0.3)


def test_missing_image_is_pulled(host, tmp_path):
    need("docker-registry")
    address = f"127.0.0.1:{free_port()}"
    (config := tmp_path / "registry.yml").write_text(
        f"version: 0.1\nhttp: {{addr: '{address}'}}\n"
        f"storage: {{filesystem: {{rootdirectory: '{tmp_path}'}}}}\n"
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    registry = subprocess.Popen(["docker-registry", "serve", config], **quiet)
    try:
        wait_for(lambda: Api(f"http://{address}").raw("GET", "/v2/")[0] == 200, "registry")
        host.add_image(image := f"{address}/team/app:1")
        host.docker("push", image)
        host.docker("rmi", image)
        host.submit(job("pull", task("t", "echo pulled > /alloc/out", image), type="batch"))
        (alloc,) = wait_for(lambda: host.allocs("pull", "complete"), "finished task", 90)
        assert host.read(alloc, "alloc/out") == "pulled\n"
        assert host.docker("images", "--quiet", image)
    finally:
        registry.kill()
        registry.wait()


@pytest.mark.parametrize(
    ("sig", "mode"),
    [("SIGTERM", "bridge"), ("SIGKILL", "host"), pytest.param("SIGKILL", "bridge", marks=UNSAVED)],
)
def test_restarted_agent_takes_its_containers_back(host, sig, mode):
    name, ports = f"{sig}-{mode}", 'ports = ["http"]' if mode == "host" else ""
    host.submit(job(name, network(mode), task("t", f"echo before; {SERVE}", config=ports)))
    (alloc,) = host.running(name, timeout=90)
    wait_for(lambda: host.stdout(alloc, "t"), "first line")

    def processes():
        return {c["Id"]: c["State"]["Pid"] for c in host.containers(alloc)}

    before = processes()
    host.stop(signal.Signals[sig])
    assert before and processes() == before
    host.docker("exec", f"t-{alloc['ID']}", "sh", "-c", "echo meanwhile > /proc/1/fd/1")
    host.start()
    command = "alloc", "exec", "-i=false", "-t=false", alloc["ID"], "sh", "-c"
    wait_for(lambda: not host.cli(*command, "true", check=False).returncode, "exec", 60, 0.5)
    host.cli(*command, "echo after > /proc/1/fd/1")
    wait_for(lambda: "after" in host.stdout(alloc, "t"), "last line")
    assert host.stdout(alloc, "t").split() == ["before", "meanwhile", "after"]
    assert processes() == before and page(host, alloc) == "hello-t"
    host.api.delete(f"/v1/job/{name}")
    wait_for(lambda: not host.containers(alloc), "removal of the containers", 60, 0.3)


@pytest.mark.beyond("Nomad fails the allocation or, with CNI plugins before 1.3, leaves it cut off")
def test_bridge_group_is_reachable_again_after_a_power_cut(host):
    host.submit(job("cut", network("bridge"), task("t", SERVE)))
    (alloc,) = host.running("cut", timeout=90)
    assert page(host, alloc) == "hello-t"
    host.reboot()
    assert page(host, alloc, 90) == "hello-t"
    assert [a["ID"] for a in host.running("cut")] == [alloc["ID"]]
