"""Any agent answers for the whole cluster."""

import asyncio
import base64
import json
import sys

import aiohttp
import pytest

from steppe.api.relaying.forwarding import HOPS_HEADER, MAX_HOPS
from steppe.protocol.transport import ConnectionDropped, Transport
from tests.api.jobs import job_file
from tests.live import STEPPE, LiveAgent, wait_for


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """By their part in a job that runs on `holder` alone."""
    folder = tmp_path_factory.mktemp
    with (
        LiveAgent(folder("server"), "server", client=False) as server,
        LiveAgent(folder("holder"), "holder", server=False, join=server) as holder,
        LiveAgent(folder("other"), "other", server=False, join=server) as other,
    ):
        yield {"server": server, "holder": holder, "other": other}


@pytest.fixture(scope="module")
def alloc(cluster):
    rule = 'constraint {\n attribute = "${node.unique.name}"\n value = "holder"\n}'
    cluster["other"].submit(job_file("far", group=rule, script="echo hello; exec sleep 600"))
    return cluster["other"].running("far")[0]


@pytest.fixture(params=["server", "holder", "other"])
def asked(cluster, request):
    return cluster[request.param]


def execute(agent, alloc, task, command, stdin=b""):
    """The messages, and the reason for closing."""

    async def converse():
        url = f"{agent.address}/v1/client/allocation/{alloc['ID']}/exec"
        query = {"task": task, "command": json.dumps(command)}
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(url, params=query) as socket,
        ):
            if stdin:
                await socket.send_json({"stdin": {"data": base64.b64encode(stdin).decode()}})
                await socket.send_json({"stdin": {"close": True}})
            messages = []
            while (frame := await socket.receive(60)).type is aiohttp.WSMsgType.TEXT:
                messages.append(frame.json())
            return messages, frame.extra

    return asyncio.run(converse())


def test_answers_keep_their_status_and_headers(asked, alloc):
    status, headers, body = asked.raw("GET", "/v1/nodes?per_page=1")
    assert status == 200 and len(json.loads(body)) == 1
    assert headers["X-Nomad-NextToken"] and int(headers["X-Nomad-Index"]) > 0
    assert asked.raw("GET", "/v1/job/far%2Fsummary")[::2] == (404, b"job not found")


def test_logs_and_statistics_come_from_the_right_node(asked, alloc):
    path = f"/v1/client/fs/logs/{alloc['ID']}?task=main&type=stdout&plain=true"
    wait_for(lambda: asked.raw("GET", path)[2] == b"hello\n", "the log")
    assert "main" in asked.get(f"/v1/client/allocation/{alloc['ID']}/stats")["Tasks"]
    assert asked.raw("GET", f"/v1/client/fs/cat/{alloc['ID']}?path=nosuch")[0] == 404


def test_a_browser_takes_a_tasks_file_for_text(asked, alloc):
    path = f"/v1/client/fs/cat/{alloc['ID']}?path=alloc/logs/main.stdout.0"
    status, headers, _ = asked.raw("GET", path)
    assert (status, headers["Content-Type"]) == (200, "text/plain; charset=utf-8")
    assert headers["X-Content-Type-Options"] == "nosniff"


def test_exec_carries_input_output_and_the_exit_code(asked, alloc):
    messages, _ = execute(asked, alloc, "main", ["/bin/sh", "-c", "tr a-z A-Z; exit 3"], b"quiet")
    assert base64.b64decode(messages[0]["stdout"]["data"]) == b"QUIET"
    assert messages[-1] == {"exited": True, "result": {"exit_code": 3}}


def test_exec_gives_a_refusal_as_the_reason_for_closing(asked, alloc):
    messages, reason = execute(asked, alloc, "nosuch", ["true"])
    assert not messages and "nosuch" in reason


def test_an_agent_describes_itself_and_not_its_server(cluster):
    for name, agent in cluster.items():
        assert agent.get("/v1/agent/self")["config"]["NodeName"] == name
        assert list(agent.get("/v1/agent/health")) == ["server" if name == "server" else "client"]
        assert agent.get("/v1/status/leader") == f"127.0.0.1:{cluster['server'].rpc_port}"


def test_forwarding_stops_at_the_hop_limit(cluster):
    status, _, text = cluster["other"].raw("GET", "/v1/jobs", headers={HOPS_HEADER: str(MAX_HOPS)})
    assert status == 503 and b"forwarded" in text


def test_a_node_without_its_server_says_so(start_agent):
    server = start_agent("server", client=False)
    node = start_agent(server=False, join=server)
    server.stop()
    wait_for(lambda: node.raw("GET", "/v1/agent/health")[0] == 503, "failing health")
    status, _, text = node.raw("GET", "/v1/jobs")
    assert status == 503 and b"not connected to a server" in text
    assert node.get("/v1/client/stats")["Memory"]["Total"] > 0


def test_a_snapshot_may_take_longer_than_any_other_answer(start_agent):
    server = start_agent("server", client=False)
    node = start_agent(server=False, join=server)
    node.stop()
    impatient = f"""
import sys, steppe.__main__, steppe.api.relaying.forwarding as forwarding
forwarding._ANSWER_SECONDS = 0
del sys.argv[1:{len(STEPPE) + 1}]
steppe.__main__.main()
"""
    node.start([sys.executable, "-c", impatient], lambda: node.get("/v1/agent/health"))

    status, _, text = node.raw("PUT", "/v1/system/gc")
    assert status == 503 and b"did not answer in time" in text
    status, _, snapshot = node.raw("GET", "/v1/operator/snapshot")
    assert status == 200
    assert node.raw("PUT", "/v1/operator/snapshot", snapshot)[0] == 200


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
async def test_a_request_that_got_no_answer_is_not_sent_again(method):
    heard = []

    async def hang_up(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1") as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with Transport().connect(address) as session:
            with pytest.raises(ConnectionDropped):
                await session.request(method, "/v1/var/x")
    assert len(heard) == 1
