"""A server that has lost state, or is not the node's own, cannot make a node stop anything."""

import shutil
import signal

import pytest

from tests.acceptance.harness import AGENT, holds, pids, wait_for
from tests.acceptance.job_builders import IDLE, block, job, needs_busybox, task

pytestmark = [needs_busybox, pytest.mark.beyond("Nomad's node ends what its servers do not list")]

SERVICE = block("network", 'port "http" {}'), block("service", provider="nomad", port="http")
DATABASE = task("echo precious > $NOMAD_ALLOC_DIR/data/db; exec sleep 3600")


class Cluster:
    def __init__(self, lab):
        self.server = lab.agent("server", client=False)
        self.node = lab.agent("node", server=False, join=self.server)
        self.state = self.server.data_dir / "server"

    def run_database(self):
        self.server.submit(job("db", *SERVICE, DATABASE))
        (self.alloc,) = self.server.running("db")
        self.data = self.node.data_dir / "alloc" / self.alloc["ID"] / "alloc/data/db"
        wait_for(lambda: self.data.read_text(), "its data")
        self.processes = pids(self.alloc)

    def is_untouched(self):
        return pids(self.alloc) == self.processes and self.data.read_text() == "precious\n"

    def assert_halted(self):
        """Both sides say so, lookups fail, and neither a job nor a restart touches anything."""
        for _ in range(2):
            for agent in self.server, self.node:
                wait_for(lambda agent=agent: "accept-loss" in health(agent), "a failing health")
                assert "lost state" in agent.log()
                assert agent.api.raw("GET", "/v1/services")[0] == 503
                assert agent.api.raw("GET", "/v1/service/db-app")[0] == 503
            self.server.submit(job("unrelated", task(IDLE)))
            for name in "unrelated", "absent":
                told = self.node.cli("job", "explain", name, program=AGENT, check=False)
                assert "lost state" in (told.stdout or told.stderr).splitlines()[0]
            holds(self.is_untouched, "the task and its data", 2)
            self.server.restart()

    def await_session(self):
        wait_for(lambda: "lost state" in health(self.node), "the node's session")

    def accept_loss(self):
        self.await_session()
        assert "node" in self.server.cli("operator", "accept-loss", program=AGENT).stdout
        wait_for(lambda: not (pids(self.alloc) or self.data.exists()), "the end of the old task")
        self.server.running("unrelated")
        assert health(self.server) == health(self.node) == ""


def health(agent):
    status, _, body = agent.api.raw("GET", "/v1/agent/health")
    return body.decode() if status == 503 else ""


@pytest.fixture
def cluster(lab):
    return Cluster(lab)


def test_a_server_that_lost_its_state_does_not_wipe_the_nodes(cluster):
    cluster.run_database()
    cluster.server.stop()
    shutil.rmtree(cluster.state)
    cluster.server.start()
    cluster.assert_halted()
    cluster.accept_loss()


def test_a_rolled_back_server_is_found_out_even_after_its_index_has_caught_up(lab, cluster):
    server, node = cluster.server, cluster.node
    server.stop()
    shutil.copytree(cluster.state, lab.root / "copy")
    server.start()
    cluster.run_database()
    node.stop()
    server.stop()
    shutil.rmtree(cluster.state)
    shutil.copytree(lab.root / "copy", cluster.state)
    server.start()
    for number in range(50):
        server.api.put("/v1/var/filler", {"Items": {"number": str(number)}})
    node.start()
    cluster.assert_halted()
    cluster.accept_loss()


def test_a_damaged_write_ahead_log_does_not_silently_take_back_acknowledged_jobs(cluster):
    server = cluster.server
    (journal,) = cluster.state.glob("*-wal")
    offset = journal.stat().st_size + 100
    cluster.run_database()
    cluster.node.stop()
    server.stop(signal.SIGKILL)
    content = bytearray(journal.read_bytes())
    content[offset] ^= 0xFF
    journal.write_bytes(content)
    server.start()
    assert "its database ends at index" in health(server)  # with no node to tell it
    cluster.node.start()
    cluster.assert_halted()


def test_a_restore_ends_the_halt_and_disturbs_no_task(cluster):
    server = cluster.server
    cluster.run_database()
    snapshot = server.api.raw("GET", "/v1/operator/snapshot")[2]
    server.stop(signal.SIGKILL)
    shutil.rmtree(server.data_dir)
    server.data_dir.mkdir()
    server.start()
    cluster.assert_halted()
    cluster.await_session()  # one that begins during the restore is healthy, and then is closed
    server.api.put("/v1/operator/snapshot", snapshot)
    wait_for(lambda: not health(cluster.node), "a healthy node")
    assert len(cluster.node.api.get("/v1/service/db-app")) == 1
    assert cluster.is_untouched()
    assert server.api.raw("PUT", "/v1/operator/accept-loss")[0] == 409


def test_services_come_back_from_a_reboot_while_the_server_is_halted(cluster):
    cluster.run_database()
    cluster.server.stop()
    shutil.rmtree(cluster.state)
    cluster.server.start()
    cluster.node.reboot()
    wait_for(lambda: pids(cluster.alloc), "the task")


def test_a_node_that_dials_another_cluster_keeps_its_tasks_and_halts_nothing(lab, cluster):
    cluster.run_database()
    other = lab.agent("other")
    other.submit(job("web", *SERVICE, task(IDLE)))
    other.running("web")
    node, config = cluster.node, cluster.node.dir / "agent.hcl"
    node.stop()
    config.write_text(config.read_text().replace(cluster.server.rpc_address, other.rpc_address))
    node.start(wait=False)
    wait_for(lambda: "does not know" in health(node), "the other server's refusal")
    holds(cluster.is_untouched, "the task and its data", 2)
    assert health(other) == ""
    assert len(other.api.get("/v1/service/web-app")) == len(other.api.get("/v1/nodes")) == 1

    assert other.api.put("/v1/operator/accept-loss")["Nodes"] == ["node"]
    wait_for(lambda: not pids(cluster.alloc), "the end of the stray task")
