"""Starting a server on etcd when something is amiss."""

import base64
import os
import subprocess

from tests.acceptance.harness import AGENT, pids, wait_for
from tests.acceptance.server_group import sleeper


def refusal(agent):
    command = [*AGENT, "agent", f"-config={agent.dir}/agent.hcl"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def test_a_node_brings_its_tasks_back_while_its_server_waits_for_etcd(lab):
    etcd = lab.etcd()
    agent = lab.agent(server_config=etcd.block())
    agent.submit(sleeper("web"))
    (alloc,) = agent.running("web")
    etcd.members[0].kill()
    agent.power_off()
    agent.machine.boot()
    agent.start(wait=False)

    revived = wait_for(lambda: pids(alloc), "task", 60)
    wait_for(lambda: "hello" in agent.read(alloc, "alloc/logs/t.stdout.0"), "log")
    status, _, body = agent.api.raw("GET", "/v1/agent/health")
    assert status == 503 and etcd.endpoints[0].encode() in body

    etcd.members[0].start()
    wait_for(lambda: agent.api.get("/v1/agent/health"), "health", 60)
    assert [each["ID"] for each in agent.running("web")] == [alloc["ID"]]
    assert pids(alloc) == revived


def test_a_wrong_key_or_a_state_on_sqlite_is_refused_with_nothing_changed(lab):
    etcd = lab.etcd()
    agent = lab.agent(client=False, server_config=etcd.block())
    agent.stop()
    before = etcd.contents()

    etcd.key_file.write_bytes(base64.b64encode(os.urandom(32)))
    assert "key" in refusal(agent)
    (agent.data_dir / "server").mkdir()
    (agent.data_dir / "server/steppe.db").touch()
    assert "operator etcd move" in refusal(agent)
    assert etcd.contents() == before
