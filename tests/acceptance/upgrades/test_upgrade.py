"""A cluster of the last release is upgraded one agent at a time, under running work.

$RELEASED is the last release's `steppe`, installed apart from the one under test.
"""

import pytest

from tests.acceptance.harness import AGENT, holds, is_reference, wait_for
from tests.acceptance.job_builders import (
    OUT,
    QUICK,
    block,
    colour_of,
    job,
    needs_busybox,
    paint,
    shows,
    task,
    template,
)
from tests.acceptance.upgrade_work import released, switch

pytestmark = [needs_busybox, pytest.mark.skipif(is_reference(), reason="Steppe's own releases")]
TICK = f"echo $$ >> {OUT}; while :; do echo tick; sleep 0.2; done"


@pytest.mark.parametrize("order", ["server a b", "a server b"])
def test_no_task_notices_an_upgrade(lab, order):
    server = lab.agent("server", client=False, program=released())
    nodes = {n: lab.agent(n, server=False, join=server, program=released()) for n in "ab"}
    apart = block("constraint", distinct_hosts=True)
    service = block("network", 'port "http" {}'), block("service", provider="nomad", port="http")
    colour = template(colour_of("web"), change_mode="noop")
    paint(server, "web", "red")
    server.submit(job("web", QUICK, apart, *service, task(TICK, colour), count=2))
    allocs = server.running("web", 2)
    ids = {alloc["ID"] for alloc in allocs}
    pids = {a["ID"]: wait_for(lambda a=a: server.read(a, "alloc/out"), "a PID") for a in allocs}

    for step, name in enumerate(order.split()):
        switch({"server": server, **nodes}[name], AGENT)
        wait_for(lambda: all(n.node()["Status"] == "ready" for n in nodes.values()), "the nodes")
        holds(lambda: {a["ID"] for a in server.allocs("web")} == ids, "the same allocations", 3)
        paint(server, "web", f"shade{step}")
        for alloc in allocs:
            shows(server, alloc, f"shade{step}", path="main/local/conf")
            assert server.read(alloc, "alloc/out") == pids[alloc["ID"]]
            assert server.cli("alloc", "exec", alloc["ID"], "/bin/echo", "in").stdout == "in\n"
        assert len(server.api.get("/v1/service/web-app")) == 2
        server.submit(job(f"new{step}", QUICK, apart, task(TICK), count=2))
        server.running(f"new{step}", 2)

    same = job("web", QUICK, apart, *service, task(TICK, colour), count=2)
    server.submit(same)
    assert server.api.get("/v1/job/web")["Version"] == 0
    server.cli("job", "stop", "-detach", "web")
    wait_for(lambda: len(server.allocs("web", "complete")) == 2, "the old tasks to stop")
