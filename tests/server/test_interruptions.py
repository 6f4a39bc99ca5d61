"""Work that a failed write or a crowd of callers interrupts is done all the same."""

import asyncio
import contextlib
import socket
import time
from functools import partial

from steppe.model.errors import Unavailable
from steppe.protocol.session import Hello
from steppe.server.fleet import nodes
from steppe.server.scheduling import evaluator
from steppe.state.sqlite import SqliteJournal
from tests.live import wait_for
from tests.scheduler.cluster import KEY, group, job, machine
from tests.server.submitting import VAST, outcome, submit
from tests.state.stores import running

COUNT = 300  # too many for one step


class FullOnce(SqliteJournal):
    """The first write of an allocation fails."""

    has_failed = False

    async def append(self, entries):
        if not self.has_failed and any(each.table == "allocations" for each in entries):
            self.has_failed = True
            raise Unavailable("the disk is full")
        await super().append(entries)


async def test_a_blocked_job_is_planned_again_if_its_long_plan_was_not_stored(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(evaluator, "_RETRY_SECONDS", 0)
    journal = FullOnce(tmp_path / "steppe.db")
    async with running(journal) as store, asyncio.timeout(60):
        state, evaluating = store.state, asyncio.create_task(evaluator.Evaluator(store).run())
        blocked = (await outcome(store, await submit(store, job(group(count=COUNT))))).blocked_eval
        hello = Hello(node=machine("n0", **VAST), secret="s", region="global", reports=())
        await store.transact(partial(nodes.join, hello=hello))
        await outcome(store, blocked)
        evaluating.cancel()
        assert journal.has_failed
        assert len(state.allocations_of_job[KEY]) == COUNT


def test_a_node_is_heard_while_the_http_port_turns_callers_away(start_agent):
    config = """
        server { min_heartbeat_ttl = "1s", heartbeat_grace = "3s" }
        limits { http_max_conns_per_client = 50 }
    """
    server = start_agent("server", client=False, config=config)
    start_agent("node", server=False, join=server)
    [before] = server.get("/v1/nodes")
    with contextlib.ExitStack() as crowd:
        for _ in range(200):
            caller = crowd.enter_context(socket.create_connection(("127.0.0.1", server.http_port)))
            caller.sendall(b"GET /v1/jobs?index=999999 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_for(lambda: server.raw("GET", "/v1/nodes")[0] == 429, "refusal")
        time.sleep(6)  # a silent node would be given up by now
        assert server.raw("GET", "/v1/nodes")[0] == 429
    [after] = wait_for(lambda: server.get("/v1/nodes"), "answer")
    assert (after["Status"], after["StatusDescription"]) == ("ready", before["StatusDescription"])
    assert "missed its heartbeats" not in server.log()
