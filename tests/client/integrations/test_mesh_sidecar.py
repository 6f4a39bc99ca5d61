"""The step that every proxy passes through, and the choice of its driver."""

import asyncio

import pytest

from steppe.client.context.hooks import Hooks
from steppe.client.integrations.mesh.integration import MeshIntegration
from steppe.client.integrations.mesh.sidecar import Sidecar
from steppe.client.node.host import HostDeps
from steppe.jobspec.inject import with_proxies
from steppe.model.connect import Connect, Proxy, SidecarService, Upstream
from steppe.model.errors import Unavailable
from steppe.model.node import DriverInfo
from steppe.model.service import Service
from tests.client.bench import Driver, job, restarts, scenario, with_hooks
from tests.simulation.processes import SimulatedDirectories

PROXY = "connect-proxy-api"


class Plane:
    def __init__(self):
        self.version, self.bootstraps, self.attended = "1.0", 0, 0

    async def envoy_version(self, site):
        if not self.version:
            raise Unavailable("down")
        return self.version

    async def bootstrap(self, site, member):
        self.bootstraps += 1
        return b"{}"

    async def run(self, site, member):
        self.attended += 1


class Docker(Driver):
    is_healthy = True

    async def fingerprint(self):
        return DriverInfo(detected=True, healthy=self.is_healthy)


class ChoosesDriver(MeshIntegration):
    def hooks_for(self, alloc):
        return Hooks()


class Rig:
    def __init__(self):
        self.plane, self.docker, self.envoy, self.files = Plane(), Docker(), Driver(), {}

    async def run(self, bench, provider="nomad"):
        hooks = [Sidecar(self.plane, built_in=each) for each in (True, False)]
        bench.integrations = [with_hooks(task_hooks=hooks), ChoosesDriver]
        await bench.restart()
        proxy = Proxy(upstreams=(Upstream(destination_name="back-end", local_bind_port=7000),))
        connect = Connect(sidecar_service=SidecarService(proxy=proxy))
        service = Service(name="api", provider=provider, connect=connect)
        await bench.assign(with_proxies(job(services=(service,), restart_policy=restarts(5))))

    def images(self):
        return [each.spec.config["image"] for each in self.docker.processes.values()]


@pytest.fixture
def rig(monkeypatch):
    rig = Rig()

    def machine(**parts):
        drivers = parts["drivers"] | {"docker": rig.docker, "envoy": rig.envoy}
        return HostDeps(**parts | {"drivers": drivers})

    def write(_, alloc_id, path, data):
        rig.files[path] = data

    monkeypatch.setattr("tests.client.bench.HostDeps", machine)
    monkeypatch.setattr(SimulatedDirectories, "write", write, raising=False)
    return rig


async def crash(driver):
    for process in driver.processes.values():
        process.end(1)
    await asyncio.sleep(2)


@scenario
async def test_every_launch_asks_anew_and_one_that_is_taken_back_does_not(bench, rig):
    await rig.run(bench)
    assert rig.images() == ["docker.io/envoyproxy/envoy:v1.0"]
    assert rig.files == {f"{PROXY}/secrets/envoy_bootstrap.json": b"{}"}
    rig.plane.version = "2.0"
    await bench.restart()
    assert (rig.plane.bootstraps, rig.plane.attended, len(rig.docker.history)) == (1, 2, 1)
    await crash(rig.docker)
    assert (rig.plane.bootstraps, rig.images()) == (2, ["docker.io/envoyproxy/envoy:v2.0"])


@scenario
async def test_a_plane_that_cannot_be_asked_is_left_to_the_restart_policy(bench, rig):
    rig.plane.version = ""
    await rig.run(bench)
    assert (rig.images(), bench.events(PROXY)[-1]) == ([], "Restarting")
    rig.plane.version = "2.0"
    await asyncio.sleep(2)
    assert rig.images() == ["docker.io/envoyproxy/envoy:v2.0"]


@scenario
async def test_a_launch_keeps_its_driver_and_the_next_one_chooses_again(bench, rig):
    rig.docker.is_healthy = False
    await rig.run(bench)
    rig.docker.is_healthy = True
    await bench.restart()
    assert (rig.envoy.history, rig.docker.history) == ([f"start {PROXY}"], [])
    assert bench.state(PROXY).state == "running"
    await crash(rig.envoy)
    assert (rig.envoy.processes, rig.docker.history) == ({}, [f"start {PROXY}"])


@scenario
async def test_every_task_hears_of_the_upstreams_and_the_proxy_of_its_admin_address(bench, rig):
    await rig.run(bench, provider="consul")
    (main,), (proxy,) = bench.processes(), rig.docker.processes.values()
    for env in main.spec.env, proxy.spec.env:
        assert env["NOMAD_UPSTREAM_ADDR_back_end"] == "127.0.0.1:7000"
        assert env["NOMAD_UPSTREAM_PORT_back-end"] == "7000"
    assert proxy.spec.env["NOMAD_ENVOY_ADMIN_ADDR_api"] == "127.0.0.2:19001"
    assert "NOMAD_ENVOY_ADMIN_ADDR_api" not in main.spec.env
