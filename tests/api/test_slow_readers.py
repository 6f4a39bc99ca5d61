"""Whichever agents a log passes through, a reader that stalls holds up the source."""

import http.client
import time

import psutil
import pytest

from tests.live import LiveAgent, wait_for

LOG_BYTES = 90 * 2**20
JOB = f"""
job "loud" {{
  type = "system"
  group "g" {{
    task "t" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", "head -c {LOG_BYTES} /dev/zero; touch done; exec sleep 600"]
      }}
      logs {{ max_file_size = 20 }}
    }}
  }}
}}
"""


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    root = tmp_path_factory.mktemp("slow")
    with (
        LiveAgent(root / "server", "server") as server,
        LiveAgent(root / "node", "node", server=False, join=server) as node,
    ):
        server.submit(JOB)
        yield {"server": server, "node": node}


def memory(agents):
    return sum(psutil.Process(each.process.pid).memory_info().rss for each in agents.values())


@pytest.mark.parametrize(
    ("asked", "holder"),
    [("server", "server"), ("server", "node"), ("node", "server")],
    ids=["own", "relayed", "forwarded"],
)
def test_a_stalled_reader_of_logs_does_not_grow_the_agents(agents, asked, holder):
    server = agents["server"]
    [alloc] = [each["ID"] for each in server.running("loud", 2) if each["NodeName"] == holder]
    wait_for(lambda: server.get(f"/v1/client/fs/stat/{alloc}?path=t/done"), "whole log")
    before = memory(agents)
    connection = http.client.HTTPConnection("127.0.0.1", agents[asked].http_port, timeout=60)
    try:
        query = "task=t&type=stdout&plain=true&follow=true"
        connection.request("GET", f"/v1/client/fs/logs/{alloc}?{query}")
        answer, left, most = connection.getresponse(), LOG_BYTES, before
        time.sleep(1)
        while left:
            most = max(most, memory(agents))
            left -= len(part := answer.read(min(left, 2**22)))
            assert part
    finally:
        connection.close()
    assert most - before < LOG_BYTES / 3
