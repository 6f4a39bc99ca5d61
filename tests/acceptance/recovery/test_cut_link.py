"""A partition made of real packets: a node in a network namespace of its own loses its link."""

import shutil
import subprocess

import pytest

from tests.acceptance.harness import AGENT, HOST_IP, free_port, pids, wait_for
from tests.acceptance.partitions import HEARTBEATS, Cluster, disconnect, job


def run(*argv):
    subprocess.run(list(map(str, argv)), check=True)


class Cable:
    """A veth pair from the sandbox's bridge into a new network namespace."""

    def __init__(self, handle, number):
        self.handle, self.name = handle, f"cable{number}"
        self.inside = ["nsenter", f"--net={handle}"]
        handle.touch()
        run("unshare", f"--net={handle}", "true")
        run("ip", "link", "add", self.name, "type", "veth", "peer", "eth0", "netns", handle)
        run("ip", "link", "set", self.name, "master", "host0", "up")
        run(*self.inside, "ip", "address", "add", f"198.18.0.{number}/24", "dev", "eth0")
        for interface in ("lo", "eth0"):
            run(*self.inside, "ip", "link", "set", interface, "up")
        # A Docker engine in an earlier test leaves the sandbox dropping what crosses its bridge.
        if shutil.which("iptables"):
            rule = "FORWARD", "-i", "host0", "-o", "host0", "-j", "ACCEPT"
            subprocess.run(["iptables", "--insert", *rule], capture_output=True)

    def cut(self):
        """Off the bridge, so that packets vanish and neither end is told."""
        run("ip", "link", "set", self.name, "nomaster")

    def heal(self):
        run("ip", "link", "set", self.name, "master", "host0")


class WiredCluster(Cluster):
    """Its node n1 reaches the server only through the cable."""

    def __init__(self, lab, cable):
        self.lab = lab
        everywhere = 'addresses { rpc = "0.0.0.0" }'
        self.server = lab.agent("server", client=False, server_config=HEARTBEATS, config=everywhere)
        self.n1 = lab.agent(
            "n1",
            server=False,
            client_config=f'servers = ["{HOST_IP}:{self.server.rpc_port}"]',
            program=[*cable.inside, *AGENT],
            wait=False,
        )
        wait_for(lambda: self.server.api.get("/v1/nodes"), "node n1")


@pytest.fixture
def cable(lab):
    cable = Cable(lab.root / "net", 2 + free_port() // 1000)  # one address for each worker
    yield cable
    run("ip", "link", "delete", cable.name)
    run("umount", cable.handle)


@pytest.mark.parametrize("reconcile", ["keep_original", "keep_replacement"])
def test_one_untouched_copy_is_left_after_a_link_is_cut_and_healed(lab, cable, reconcile):
    cluster = WiredCluster(lab, cable)
    original = cluster.deploy(job(disconnect(reconcile=reconcile)))
    cluster.add("n2")

    cable.cut()
    wait_for(lambda: cluster.status(original) == "unknown", "unknown allocation")
    replacement = cluster.successor(original)
    assert pids(original) == original["pids"]

    cable.heal()
    wait_for(lambda: cluster.node_status(cluster.n1) == "ready", "return of n1", 60)
    cluster.settles_on(original if reconcile == "keep_original" else replacement)
    assert cluster.count() == 2
