"""Every way from the last release to this code and back, under traffic through the mesh.

Some run against a planted next release, whose stored format, messages and jobs all differ.
"""

import signal
import subprocess

import pytest

from steppe import __version__
from steppe.model.release import EARLIER_RELEASES
from tests.acceptance.harness import AGENT, ApiError, holds, is_reference, wait_for
from tests.acceptance.server_group import Servers, sleeper
from tests.acceptance.upgrade_work import (
    command_lines,
    go_back,
    released,
    switch,
    upgrade_status,
    working,
)
from tests.mesh.jobs import needs_envoy
from tests.upgrade.planted import ENVOY_FLAG, NEXT_FORMAT, Source

pytestmark = [needs_envoy, pytest.mark.skipif(is_reference(), reason="Steppe's own releases")]

RELEASE = EARLIER_RELEASES[-1]


@pytest.fixture(params=["this code", "a planted release"])
def new(request, lab):
    if request.param == "this code":
        return AGENT
    return Source(lab.root / "planted").as_next_release().program


def waited_for(agent):
    return [each.partition(" runs ")[0] for each in upgrade_status(agent)["Waiting"]]


def server_first(lab, new):
    server = lab.agent("server", client=False, program=released())
    with working(lab, server, released()) as work:
        switch(server, new)
        work.check(server)
        assert waited_for(server) == ["Node a", "Node b"]
        for node, sig in zip(work.nodes, (signal.SIGTERM, signal.SIGKILL), strict=True):
            switch(node, new, sig)
            work.check(server)
        assert waited_for(server) == []
        work.finish(server)


def test_the_server_first(lab, new):
    server_first(lab, new)


def test_the_nodes_first_and_one_of_them_back(lab):
    new = AGENT
    server = lab.agent("server", client=False, program=released())
    with working(lab, server, released()) as work:
        a, b = work.nodes
        for node, program in (a, new), (b, new), (a, released()), (a, new):
            switch(node, program)
            work.check(server)
        shown = server.cli("operator", "upgrade", "status", program=AGENT).stdout
        assert f"Server server runs {RELEASE}: upgrade it to {__version__}." in shown
        switch(server, new)
        work.finish(server)


def test_three_servers_on_etcd_and_back_before_the_cluster_moves_on(lab):
    new = AGENT
    servers = Servers(lab, lab.etcd(), [{"program": released()}] * 3)
    first, second, last = servers
    with working(lab, first, released()) as work:
        for server in first, second:
            switch(server, new)
        if servers.leader() is last:
            last.restart()
        work.check(last)  # the older release follows what the newer writes
        held = upgrade_status(first)
        assert waited_for(first) == ["Server s3", "Node a", "Node b"]

        switch(work.nodes[0], new)
        for agent in first, second, work.nodes[0]:
            switch(agent, released())
        work.check(first)

        for agent in (*servers, *work.nodes):
            switch(agent, new)
        wait_for(lambda: waited_for(last) == [], "the end of the upgrade")
        assert upgrade_status(last)["Format"] == held["NewestFormat"]
        work.finish(second)


def with_feature(agent, name, count=1):
    job = agent.api.put("/v1/jobs/parse", {"JobHCL": sleeper(name, count), "Canonicalize": True})
    job["TaskGroups"][0]["Tasks"][0]["Planted"] = "yes"
    job["TaskGroups"][0]["Constraints"] = [{"Operand": "distinct_hosts"}]
    return {"Job": job}


def test_a_feature_waits_for_every_server_and_then_for_a_node_that_has_it(lab):
    new, etcd = Source(lab.root / "planted").as_next_release().program, lab.etcd()
    servers = Servers(lab, etcd, [{"program": released()}])
    servers.add({"program": new}, {"program": new})
    old, second, third = servers
    a, b = (servers.node(name, second, program=released()) for name in "ab")
    switch(a, new)
    for leader_is_old in True, False:
        assert (servers.leader() is old) == leader_is_old
        with pytest.raises(ApiError, match=r'409: .*"planted", which is off until every server'):
            second.api.put("/v1/jobs", with_feature(second, "novel", 2))
        pool = f"/v1/node/pool/{leader_is_old}"  # the older release would ignore `cas`
        assert second.api.raw("PUT", f"{pool}?cas=1", {})[0] == (501 if leader_is_old else 409)
        assert second.api.raw("GET", pool)[0] == 404
        second.api.put(pool, {"Description": "without cas"})
        old.restart()
    second.cli("operator", "snapshot", "save", snapshot := lab.root / "held.snap", program=AGENT)
    subprocess.run([*released(), "operator", "snapshot", "inspect", snapshot], check=True)

    third.stop()
    switch(old, new)
    wait_for(lambda: "s3 is down" in str(upgrade_status(old)["Waiting"]), "the absent server")
    holds(lambda: upgrade_status(old)["DisabledFeatures"].count("planted"), "the wait", 1)
    third.start()
    wait_for(lambda: upgrade_status(old)["Format"] == NEXT_FORMAT, "the migration")
    wait_for(lambda: list(a.data_dir.glob("client/node.db.format-*")), "the node's copy")

    old.api.put("/v1/jobs", with_feature(old, "novel", 2))
    (placed,) = old.running("novel")
    assert placed["NodeName"] == "a"
    explained = old.cli("job", "explain", "novel", program=AGENT).stdout
    assert f'"missing feature planted: upgrade Steppe {RELEASE}" rules out 1 node' in explained
    switch(b, new)
    old.running("novel", 2)

    a.stop()
    go_back(a)
    a.start()
    assert [each["NodeName"] for each in old.running("novel")] == ["b"]
    assert [each["ID"] for each in old.allocs("novel", "lost")] == [placed["ID"]]


def test_after_the_cluster_has_moved_on_the_kept_copy_is_the_way_back(lab):
    new = Source(lab.root / "planted").as_next_release().program
    server = lab.agent("server", client=False, program=released())
    with working(lab, server, released()) as work:
        a, b = work.nodes
        switch(server, new)
        switch(a, new)
        work.check(server)
        for agent in server, a:
            agent.stop()
            agent.program = released()
            with pytest.raises(AssertionError, match="written by a newer version of Steppe"):
                agent.start()
            go_back(agent)
        server.start()
        a.start()
        work.check(server)

    switch(b, new)
    (web,) = server.allocs("web")
    server.api.put(f"/v1/client/allocation/{web['ID']}/restart", {"TaskName": "connect-proxy-web"})
    wait_for(lambda: ENVOY_FLAG in str(command_lines(b)), "the old sidecar, with a new argument")


@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        (Source.rename_stored_fields, "of variables is damaged"),
        (Source.add_message, "unreadable message: Invalid value 'News'"),
    ],
)
def test_a_change_that_is_not_declared_fails_these_tests(lab, plant, cause):
    with pytest.raises((AssertionError, ApiError)):
        server_first(lab, plant(Source(lab.root / "planted")).program)
    assert any(cause in log.read_text() for log in lab.root.glob("*/agent.log"))
