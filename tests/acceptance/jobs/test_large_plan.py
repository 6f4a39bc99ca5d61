"""A plan too large for one request to etcd, whose leader dies while writing it."""

import base64
import json
import signal
import urllib.request

from steppe.state.etcd.layout import LOG_CHUNKS
from tests.acceptance.harness import wait_for
from tests.acceptance.server_group import Servers, sleeper

COUNT = 20_000
VAST = "cpu_total_compute = 10000000\nmemory_total_mb = 10000000\ndisk_total_mb = 10000000"


def watch_chunks(etcd):
    """A line for each chunk that is staged."""
    start = f"/steppe/@{LOG_CHUNKS}".encode()
    span = {"key": start, "range_end": start + b"\xff"}
    body = {"create_request": {name: base64.b64encode(key).decode() for name, key in span.items()}}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    stream = opener.open(f"{etcd.endpoints[0]}/v3/watch", json.dumps(body).encode(), 120)
    assert json.loads(stream.readline())["result"]["created"]
    return stream


def test_a_plan_commits_whole_or_not_at_all(lab):
    servers = Servers(lab, lab.etcd(), [{}, {}], 'heartbeat_grace = "1h"')
    servers.node("n1", servers.all[0], client_config=VAST).stop()  # ready, and starts nothing
    leader = servers.leader()
    (survivor,) = servers.besides(leader)

    with watch_chunks(servers.etcd) as chunks:
        leader.submit(sleeper("vast", COUNT))
        assert chunks.read(1)
        leader.stop(signal.SIGKILL)

    def placed():
        return survivor.api.get("/v1/job/vast/summary?stale")["Summary"]["g"]["Starting"]

    assert wait_for(placed, "allocations", 120, every=0.2) == COUNT
    allocs = survivor.allocs("vast")
    assert len(allocs) == len({each["Name"] for each in allocs}) == COUNT
    assert len({each["CreateIndex"] for each in allocs}) == 1
