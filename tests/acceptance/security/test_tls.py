"""Nomad's CLI against an agent with TLS."""

import subprocess
import time

from tests.acceptance.harness import Agent, need, wait_for
from tests.acceptance.job_builders import job, needs_busybox, task

pytestmark = needs_busybox


def test_the_nomad_cli_reads_logs_and_files_over_tls(lab, request, monkeypatch):
    need("nomad")
    for argv in ("ca create", "cert create -server"):
        subprocess.run(["nomad", "tls", *argv.split()], cwd=lab.root, check=True)
    tls = f"""
tls {{
  http      = true
  rpc       = true
  ca_file   = "{lab.root}/nomad-agent-ca.pem"
  cert_file = "{lab.root}/global-server-nomad.pem"
  key_file  = "{lab.root}/global-server-nomad-key.pem"
}}"""
    agent = Agent(lab.root, "n1", config=tls)
    request.addfinalizer(agent.power_off)
    agent.start(wait=False)
    agent.api.address = agent.api.address.replace("http:", "https:")
    monkeypatch.setenv("NOMAD_CACERT", f"{lab.root}/nomad-agent-ca.pem")

    def output(*argv):
        return agent.cli(*argv, check=False).stdout

    wait_for(lambda: "ready" in output("node", "status"), "ready node", 120, 1)
    agent.cli("job", "run", "-detach", "-", stdin=job("hi", task("echo hello; exec sleep 999")))
    wait_for(lambda: "running" in output("job", "allocs", "hi"), "running task", 60, 1)
    time.sleep(3)
    assert agent.cli("alloc", "logs", "-job", "hi").stdout == "hello\n"
    assert agent.cli("alloc", "fs", "-job", "hi", "alloc/logs/main.stdout.0").stdout == "hello\n"
