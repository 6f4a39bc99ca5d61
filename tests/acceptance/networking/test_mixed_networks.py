"""One network for tasks of every driver, held by Docker's infra container."""

import contextlib

import pytest

from tests.acceptance import wired
from tests.acceptance.docker_host import IMAGE, INFRA_IMAGE, DockerHost
from tests.acceptance.harness import AGENT, Lab, need, wait_for
from tests.acceptance.wired import HTTP, IDLE, address, served_env, task

NETWORK = HTTP + """
hostname = "web-${NOMAD_ALLOC_INDEX}"
dns {
  servers  = ["198.18.0.53"]
  searches = ["${NOMAD_JOB_NAME}.example"]
}"""  # fmt: skip
LOOK = (
    "until busybox wget -qO local/page 127.0.0.1:8080; do sleep 0.1; done; "
    f"cat local/page /etc/hosts /etc/resolv.conf; {IDLE}"
)


@pytest.fixture(scope="module")
def host():
    need("runc")
    settings = 'bridge_network_name = "mixed0"\nbridge_network_subnet = "198.19.8.0/24"'
    with wired.private_leases(), contextlib.closing(Lab()) as lab:
        host = DockerHost(lab.root, client_config=settings)
        file = host.dir / "agent.hcl"
        file.write_text(file.read_text().replace("docker,raw_exec", "docker,exec,raw_exec"))
        try:
            yield host.start()
        finally:
            host.power_off()


def start(host, name, *others):
    server = task(driver="docker", config=f'image = "{IMAGE}"')
    return wired.start(host, name, "bridge", server, *others, network=NETWORK)


def test_every_driver_joins_the_network_and_down_removes_it(host):
    tasks = [
        task("docker", LOOK, driver="docker", config=f'image = "{IMAGE}"'),
        task("exec", LOOK, driver="exec"),
        task("raw", LOOK),
    ]
    alloc = start(host, "mixed", *tasks)
    assert served_env(alloc)["HOSTNAME"] == "web-0"

    def wait_to_see(name, text):
        wait_for(lambda: text in host.stdout(alloc, name), f"{text!r} in task {name}")

    for name in ("docker", "exec", "raw"):
        wait_to_see(name, "NOMAD_TASK_NAME=t\n")
    for name in ("docker", "exec"):
        for text in (f"{address(alloc)} web-0", "nameserver 198.18.0.53", "search mixed.example"):
            wait_to_see(name, text)
    wired.run(*host.machine.command(*AGENT, "down", f"-data-dir={host.data_dir}"))
    assert not host.containers(alloc) and not wired.traces(host, alloc, address(alloc))
    host.start()
    served_env(alloc)
    wired.stop(host, alloc)


def test_a_group_gathers_in_a_new_network_when_its_infra_container_has_died(host):
    alloc = start(host, "bereft", task("other", IDLE))
    served_env(alloc)
    (infra,) = (each for each in host.containers(alloc) if each["Config"]["Image"] == INFRA_IMAGE)
    host.docker("kill", infra["Id"])
    wired.restart_task(host, alloc, "other")
    wait_for(lambda: served_env(alloc)["NOMAD_ALLOC_IP_http"] != address(alloc), "new address")
    wired.stop(host, alloc)
    wait_for(lambda: not host.containers(alloc), "removal of the containers", every=0.2)
    assert not wired.traces(host, alloc, address(alloc))
