"""Real agents, with a proxy between them that spoils messages as a later release might."""

import asyncio
import contextlib
import threading
from types import SimpleNamespace

import aiohttp
import msgspec
import pytest
from aiohttp import web

from tests.live import free_port, wait_for


class Proxy:
    """Passes a node's connections on. `edit` gives the messages to send in place of each."""

    def __init__(self, server):
        self.rpc_port, self._server = free_port(), server
        self.edit, self.sessions = lambda message: [message], 0

    @contextlib.contextmanager
    def running(self):
        app, loop = web.Application(), asyncio.new_event_loop()
        app.router.add_get("/node/{rest:.*}", self._connect)
        app.router.add_get("/v1/nodes", self._list_nodes)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", self.rpc_port).start())
        (thread := threading.Thread(target=loop.run_forever)).start()
        try:
            yield self
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _list_nodes(self, _):
        return web.json_response(self._server.get("/v1/nodes"))

    async def _connect(self, request):
        self.sessions += request.path == "/node/session"
        url = f"http://127.0.0.1:{self._server.rpc_port}{request.path}"
        async with (
            aiohttp.ClientSession(headers={"Steppe-Protocol": "1"}) as http,
            http.ws_connect(url) as server,
        ):
            await (node := web.WebSocketResponse()).prepare(request)
            await asyncio.gather(self._pump(node, server), self._pump(server, node))
        return node

    async def _pump(self, source, sink):
        with contextlib.suppress(ConnectionError):
            async for frame in source:
                for message in self.edit(msgspec.msgpack.decode(frame.data)):
                    await sink.send_bytes(msgspec.msgpack.encode(message))
        await sink.close()


@pytest.fixture
def cluster(start_agent):
    server = start_agent("server", client=False)
    with Proxy(server).running() as proxy:
        node = start_agent("node", server=False, join=proxy)
        yield SimpleNamespace(server=server, proxy=proxy, node=node)


def job(name):
    return f"""job "{name}" {{
      group "g" {{
        task "t" {{
          driver = "raw_exec"
          config {{
            command = "/bin/sleep"
            args    = ["3600"]
          }}
        }}
      }}
    }}"""


def spoil_jobs(message):
    for each in message.get("Jobs", ()):
        if each["ID"].startswith("spoiled"):
            each["Priority"] = "of a later release"
    return [message]


def spoil_allocations(message):
    for each in message.get("Assigned", ()):
        if each["Allocation"]["JobID"].startswith("spoiled"):
            each["Allocation"]["DesiredTransition"] = "of a later release"
    return [message]


@pytest.mark.parametrize("spoil", [spoil_jobs, spoil_allocations])
def test_an_unreadable_assignment_spoils_only_its_allocation(cluster, spoil):
    server, node = cluster.server, cluster.node
    server.submit(job("spoiled-running"))
    (running,) = server.running("spoiled-running")
    node.stop()
    cluster.proxy.edit = spoil
    for name in "spoiled-new", "sound":  # so that all three come in one complete set
        server.submit(job(name))
        wait_for(lambda name=name: server.allocs(name), "a placement")
    node.start()

    server.running("sound")
    (failed,) = wait_for(lambda: server.allocs("spoiled-new", "failed"), "the failure")
    assert "cannot read its assignment: Expected" in failed["ClientDescription"]

    def state():
        return server.get(f"/v1/allocation/{running['ID']}")["TaskStates"]["t"]

    wait_for(lambda: state()["Events"][-1]["Type"] == "Update Failed", "the event")
    assert (state()["State"], state()["Restarts"]) == ("running", 0)
    server.call("DELETE", "/v1/job/spoiled-running")
    wait_for(lambda: server.allocs("spoiled-running", "complete"), "the stop")
    assert cluster.proxy.sessions == 2


def test_unknown_messages_and_unreadable_reports_end_no_session(cluster):
    def spoil(message):
        if reports := message.get("Reports"):
            reports.insert(0, reports[0] | {"ClientStatus": "of a later release"})
        is_greeting = message["type"] in ("Hello", "Welcome")
        return [message] if is_greeting else [{"type": "Novelty"}, message]

    cluster.proxy.edit = spoil
    cluster.server.submit(job("first"))
    cluster.server.running("first")
    cluster.node.stop()
    cluster.node.start()  # with a spoiled report in its greeting
    cluster.server.submit(job("second"))
    cluster.server.running("second")
    assert cluster.proxy.sessions == 2
    assert "Novelty" in cluster.node.log() and "of a later release" in cluster.server.log()


@pytest.mark.parametrize("greetings", [("Hello", "Resume"), ("Welcome",)], ids=["node", "server"])
def test_a_peer_more_than_one_release_away_is_refused_with_the_path(cluster, greetings):
    def claim_later_release(message):
        if message["type"] in greetings:
            message["Release"] |= {"Version": "7.1.0", "OldestPeer": "7.0.0"}
        return [message]

    cluster.proxy.edit = claim_later_release
    cluster.server.stop()
    cluster.server.start()
    path = "does not work with 7.1.0: upgrade one release at a time, to 7.0.0, then 7.1.0"
    wait_for(lambda: path in cluster.node.log(), "the refusal")
    assert cluster.node.raw("GET", "/v1/agent/health")[0] == 503
