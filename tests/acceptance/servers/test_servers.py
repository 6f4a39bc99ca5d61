"""Three servers, locked with TLS and ACLs: whichever is asked, the answer is the same."""

import asyncio
import base64
import contextlib
import json
import signal

import aiohttp
import pytest

from tests.acceptance.harness import AGENT, Api, Lab, wait_for
from tests.acceptance.server_group import Servers, put_variable, sleeper
from tests.agent.certificates import Authority

LOCKED = "acl { enabled = true }\naudit { enabled = true }\n"


@pytest.fixture(scope="module")
def servers():
    """Its node is attached to a follower."""
    with contextlib.closing(Lab()) as lab:
        authority = Authority(lab.root)
        servers = Servers(lab, lab.etcd(), config=LOCKED + authority.block("server"))
        follower = servers.besides(servers.leader())[0]
        servers.holder = servers.node("n1", follower, config=authority.block("client"))
        secret = follower.api.put("/v1/acl/bootstrap")["SecretID"]
        for each in (*servers, servers.holder):
            each.use_token(secret)
        yield servers


@pytest.fixture(scope="module")
def alloc(servers):
    servers.holder.submit(sleeper("web"))
    return servers.holder.running("web")[0]


async def output_of(url, headers, *command):
    async with (
        aiohttp.ClientSession(headers=headers) as session,
        session.ws_connect(url, params={"command": json.dumps(command)}) as socket,
    ):
        frames = [each.json().get("stdout", {}) async for each in socket]
    return b"".join(base64.b64decode(each.get("data", "")) for each in frames)


def test_each_server_gives_its_own_metrics_and_only_the_leader_the_clusters(servers, alloc):
    leader = servers.leader()
    for each in servers:
        gauges = {g["Name"]: g["Value"] for g in each.api.get("/v1/metrics")["Gauges"]}
        assert gauges["steppe.server.leader"] == (each is leader)
        assert gauges["steppe.server.peers"] == 3
        assert ("nomad.nomad.job_summary.running" in gauges) == (each is leader)


@pytest.mark.parametrize("stale", ["", "&stale"])
@pytest.mark.parametrize("number", range(3))
def test_a_node_on_a_follower_is_reached_through_each_server(servers, alloc, number, stale):
    api, mark = servers.all[number].api, f"{number}{stale}"
    logs = f"/v1/client/fs/logs/{alloc['ID']}?task=t&type=stdout&plain=true{stale}"
    wait_for(lambda: api.raw("GET", logs)[2] == b"hello\n", "log")

    api.put(f"/v1/client/metadata?{stale}", {"NodeID": alloc["NodeID"], "Meta": {"mark": mark}})
    meta = api.get(f"/v1/client/metadata?node_id={alloc['NodeID']}{stale}")
    assert meta["Dynamic"] == {"mark": mark}

    url = f"{api.address}/v1/client/allocation/{alloc['ID']}/exec?task=t{stale}"
    assert asyncio.run(output_of(url, api.headers, "echo", "inside")) == b"inside\n"


def test_a_read_anywhere_shows_the_write_that_was_just_acknowledged(servers):
    for turn in range(12):
        _, written = put_variable(servers.all[turn % 3], "fresh", turn)
        for each in servers:
            assert each.api.get("/v1/var/fresh")["ModifyIndex"] == written["ModifyIndex"]


def test_every_server_checks_tokens_and_knows_a_revocation_at_once(servers, alloc):
    logs = f"/v1/client/fs/logs/{alloc['ID']}?task=t&type=stdout&plain=true"
    token = servers.all[0].api.put("/v1/acl/token", {"Type": "management"})
    callers = [Api(each.api.address, {"X-Nomad-Token": token["SecretID"]}) for each in servers]
    requests = ("GET", "/v1/jobs"), ("GET", logs), ("PUT", "/v1/system/gc")
    assert {api.raw(*each)[0] for api in callers for each in requests} == {200}
    servers.all[1].api.delete(f"/v1/acl/token/{token['AccessorID']}")
    assert {api.raw(*each)[0] for api in callers for each in requests} == {403}


def test_a_write_through_a_follower_is_audited_once(servers):
    leader = servers.leader()
    assert put_variable(servers.besides(leader)[0], "audited", 1)[0] == 200
    logs = {each: next(each.data_dir.glob("**/audit.log"), None) for each in servers}
    counts = {
        each: path.read_text().count("/v1/var/audited") for each, path in logs.items() if path
    }
    assert {each for each, count in counts.items() if count} == {leader}
    assert counts[leader] == 2  # received, and complete


def test_a_snapshot_is_saved_and_restored_through_a_follower(servers):
    follower = servers.besides(servers.leader())[0]
    put_variable(follower, "kept", "before")
    snapshot = follower.api.raw("GET", "/v1/operator/snapshot")[2]
    put_variable(follower, "kept", "after")
    follower.api.put("/v1/operator/snapshot", snapshot)
    assert [each.api.get("/v1/var/kept")["Items"]["value"] for each in servers] == ["before"] * 3


@pytest.mark.parametrize("program", [AGENT, ["nomad"]], ids=["steppe", "nomad"])
def test_the_commands_name_the_leader(servers, program):
    leader = servers.leader()
    asked = servers.besides(leader)[0]
    for command, mark in (("server members", "true"), ("operator raft list-peers", "leader")):
        _, *rows = asked.cli(*command.split(), program=program).stdout.strip().splitlines()
        marked = {row.split()[0]: mark in row.split() for row in rows}
        assert marked == {f"{each.name}.global": each is leader for each in servers}
    stats = {each: each.api.get("/v1/agent/self")["stats"]["nomad"] for each in servers}
    assert [each for each in servers if stats[each]["leader"] == "true"] == [leader]


def test_a_server_that_has_gone_is_shown_as_failed_until_it_is_forgotten(servers):
    def statuses():
        members = asked.api.get("/v1/agent/members")["Members"]
        return {each["Name"].removesuffix(".global"): each["Status"] for each in members}

    asked, gone = servers.besides(servers.leader())
    refused = asked.cli("server", "force-leave", gone.name, program=AGENT, check=False)
    assert refused.returncode and "alive" in refused.stderr
    gone.stop(signal.SIGKILL)
    wait_for(lambda: statuses()[gone.name] == "failed", "failed member")
    assert gone.rpc_address not in asked.api.get("/v1/status/peers")
    asked.cli("server", "force-leave", f"{gone.name}.global")
    wait_for(lambda: gone.name not in statuses(), "end of the member")
    gone.start()
    wait_for(lambda: list(statuses().values()) == ["alive"] * 3, "return of the member")
