"""Snapshots: the archive, and going back to one with tasks running."""

import gzip
import json
import shutil
import stat
import time
from functools import partial
from urllib.parse import quote

import pytest

from steppe.model.allocated import AllocatedResources
from steppe.model.allocation import Allocation
from steppe.model.cluster import Namespace
from steppe.model.errors import Invalid
from steppe.model.task_state import TaskState
from steppe.state import archive
from tests.agent.jobs import events, job, running
from tests.live import wait_for

TABLES = {"namespaces": [Namespace(name=f"team-{number}") for number in range(1200)]}
SOUND = archive.pack(TABLES, 7, 0)


def save(agent):
    status, _, content = agent.raw("GET", "/v1/operator/snapshot")
    assert status == 200
    return content


def starts(agent, allocation):
    return sum(each["Type"] == "Started" for each in events(agent, allocation))


def test_an_archive_gives_back_its_records():
    meta, tables = archive.unpack(SOUND)
    assert (meta.index, tables["namespaces"], tables["jobs"]) == (7, TABLES["namespaces"], [])


def test_restored_allocations_share_their_parts():
    held = AllocatedResources(peak_cpu=500)
    states = {"task": TaskState(state="running")}
    saved = [
        Allocation(
            id=str(n), name=f"web.g[{n}]", job_id="web", task_group="g", node_id="n",
            namespace="default", allocated_resources=held, task_states=states,
        )
        for n in range(600)
    ]  # fmt: skip
    restored = archive.unpack(archive.pack({"allocations": saved}, 7, 0)).tables["allocations"]
    assert restored == saved
    assert restored[0].allocated_resources is restored[-1].allocated_resources


def test_an_archive_that_is_cut_anywhere_or_altered_is_refused():
    edited = gzip.compress(gzip.decompress(SOUND).replace(b"team-77", b"team-99"))
    flipped = SOUND[:500] + bytes([SOUND[500] ^ 1]) + SOUND[501:]
    lengths = (*range(0, len(SOUND), 97), *range(len(SOUND) - 10, len(SOUND)))
    for damaged in (edited, flipped, b"job {}", gzip.compress(b""), *(SOUND[:n] for n in lengths)):
        with pytest.raises(Invalid, match="damaged"):
            archive.unpack(damaged)


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("FORMAT", 999, "newer version"),
        ("ARCHIVE_VERSION", 999, "newer version"),
        ("FORMAT", 0, "snapshot of Nomad"),
    ],
)
def test_an_archive_of_another_format_is_refused(monkeypatch, setting, value, cause):
    with monkeypatch.context() as patch:
        patch.setattr(archive, setting, value)
        foreign = archive.pack(TABLES, 7, 0, archive.FORMAT)
    with pytest.raises(Invalid, match=cause):
        archive.unpack(foreign)


def test_an_unknown_table_and_an_excess_are_refused(monkeypatch):
    with pytest.raises(Invalid, match="newer version"):
        archive.unpack(archive.pack({"novelties": TABLES["namespaces"]}, 7, 0))
    monkeypatch.setattr(archive, "LARGEST_CONTENT", 20_000)
    for work in (lambda: archive.unpack(SOUND), lambda: archive.pack(TABLES, 7, 0)):
        with pytest.raises(Invalid, match="larger than the limit"):
            work()


def test_going_back_undoes_orders_and_restarts_nothing_that_is_wanted(start_agent, tmp_path):
    agent, names = start_agent(), ("steady", "moved", "scaled", "updated", "stopped")
    script = f"until test -e {tmp_path}/go; do sleep 0.05; done"
    for each in (*map(job, names), job("batch", kind="batch", script=script)):
        agent.put("/v1/jobs", each)
    first = {name: running(agent, name)[0] for name in (*names, "batch")}
    snapshot = save(agent)

    (tmp_path / "go").touch()
    agent.put(f"/v1/allocation/{first['moved']['ID']}/stop")
    for each in (job("scaled", count=2), job("updated", release=1), job("later")):
        agent.put("/v1/jobs", each)
    agent.call("DELETE", "/v1/job/stopped?purge=true")
    wait_for(lambda: running(agent, "updated")[0]["JobVersion"] == 1, "update")
    wait_for(lambda: running(agent, "moved")[0]["ID"] != first["moved"]["ID"], "replacement")
    wait_for(lambda: agent.get("/v1/job/batch")["Status"] == "dead", "finished batch")
    stopped = f"/v1/allocation/{first['stopped']['ID']}"
    wait_for(lambda: agent.get(stopped)["ClientStatus"] == "complete", "end of the stopped job")
    kept = first | {"moved": running(agent, "moved")[0]}
    (later,), _ = running(agent, "later"), running(agent, "scaled", 2)

    before = int(agent.raw("GET", "/v1/jobs")[1]["X-Nomad-Index"])
    assert agent.raw("PUT", "/v1/operator/snapshot", snapshot[:-1])[0] == 400
    assert agent.get("/v1/job/later")
    assert int(agent.raw("PUT", "/v1/operator/snapshot", snapshot)[1]["X-Nomad-Index"]) > before

    wait_for(lambda: not (agent.data_dir / "alloc" / later["ID"]).exists(), "end of the later job")
    assert {each["ID"] for each in agent.get("/v1/jobs")} == set(first)
    wait_for(lambda: running(agent, "updated")[0]["JobVersion"] == 0, "undone update")
    for name in names:
        (allocation,) = running(agent, name)
        assert (allocation["JobVersion"], starts(agent, allocation)) == (0, 1), name
        assert (allocation["ID"] == kept[name]["ID"]) == (name not in ("updated", "stopped")), name
        row = agent.get(f"/v1/job/{name}/summary")["Summary"]["group"]
        assert (row["Running"], row["Starting"]) == (1, 0), name
    wait_for(lambda: agent.get("/v1/job/batch")["Status"] == "dead", "batch that stays finished")
    assert len(agent.allocs("batch")) == 1
    assert "Traceback" not in agent.log()


def periodic(name, second, script):
    at = time.gmtime(second)
    spec = job(name, kind="batch", script=script)
    spec["Job"]["Periodic"] = {
        "Enabled": True,
        "SpecType": "cron",
        "Specs": [f"{at.tm_sec} {at.tm_min} {at.tm_hour} * * * *"],
    }
    return spec


def children(agent, name):
    return [each["ID"] for each in agent.get("/v1/jobs") if each["ParentID"] == name]


def test_a_restore_neither_repeats_nor_stops_a_periodic_launch(start_agent):
    agent, other = start_agent(), start_agent("other", client=False)
    agent.put("/v1/jobs", periodic("nightly", time.time() + 8, "exec sleep 600"))
    snapshot = save(agent)
    (child,) = wait_for(lambda: children(agent, "nightly"), "launch")
    (before,) = running(agent, quote(child, safe=""))

    for server in (agent, other):
        assert server.raw("PUT", "/v1/operator/snapshot", snapshot)[0] == 200
        server.put("/v1/jobs", periodic("marker", time.time() + 3, "true"))
    for server in (agent, other):  # by then, the controller has looked at the restored job
        wait_for(partial(children, server, "marker"), "a later launch")
    assert (children(agent, "nightly"), children(other, "nightly")) == ([child], [])
    (after,) = running(agent, quote(child, safe=""))
    assert (after["ID"], starts(agent, after)) == (before["ID"], 1)
    assert agent.get("/v1/job/nightly/summary")["Children"]["Running"] == 1


def test_a_new_server_takes_over_from_a_lost_one(start_agent, tmp_path):
    server = start_agent(client=False)
    node = start_agent("n2", server=False, join=server)
    server.put("/v1/jobs", job("web"))
    server.put("/v1/var/db", {"Items": {"password": "hunter2"}})
    (before,) = running(server, "web")
    node.cli("operator", "snapshot", "save", file := tmp_path / "backup.snap")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    meta = json.loads(node.cli("operator", "snapshot", "inspect", "-json", file).stdout)["Meta"]
    assert meta["Tables"]["variables"]["Count"] == 1

    server.stop()
    shutil.rmtree(server.data_dir)
    server.start()
    wait_for(lambda: node.log().count("joined the server") == 2, "node on the empty server")
    server.cli("operator", "snapshot", "restore", file)
    wait_for(lambda: node.log().count("joined the server") == 3, "node on the restored server")
    server.stop()
    server.start()
    assert server.get("/v1/var/db")["Items"] == {"password": "hunter2"}
    assert int(server.raw("GET", "/v1/jobs")[1]["X-Nomad-Index"]) > meta["Index"]
    wait_for(lambda: server.get(f"/v1/client/allocation/{before['ID']}/stats")["Tasks"], "task")
    assert running(server, "web")[0]["TaskStates"] == before["TaskStates"]


def test_a_server_that_awaits_its_snapshot_takes_no_service_from_a_node(start_agent):
    server = start_agent(client=False)
    node = start_agent("n2", server=False, join=server)
    web, listing = job("web"), '{{ range nomadService "web" }}{{ .Name }}{{ end }}'
    (group,) = web["Job"]["TaskGroups"]
    group["Services"] = [{"Name": "web", "Provider": "nomad"}]
    template = {"EmbeddedTmpl": listing, "DestPath": "local/peers", "ChangeMode": "noop"}
    group["Tasks"][0]["Templates"] = [template | {"Wait": {"Min": 1, "Max": 1}}]
    server.put("/v1/jobs", web)
    running(server, "web")
    peers = wait_for(lambda: next(node.data_dir.glob("alloc/*/*/local/peers"), None), "file")
    wait_for(peers.read_text, "the service in the file")

    server.stop()
    shutil.rmtree(server.data_dir)
    server.start()
    wait_for(lambda: node.log().count("joined the server") == 2, "node on the empty server")
    server.cli("node", "status")  # by its end, the node would have had an answer
    assert peers.read_text() == "web"


def once(name, script):
    document = job(name)
    document["Job"]["Type"] = "batch"
    (group,) = document["Job"]["TaskGroups"]
    del group["Update"]
    group["Tasks"][0]["Config"] = {"command": "/bin/sh", "args": ["-c", script]}
    return document


@pytest.mark.parametrize("server_is_lost", [False, True])
def test_a_restore_does_not_repeat_a_batch_job_that_was_collected(
    start_agent, tmp_path, server_is_lost
):
    server, runs, gate = start_agent(client=False), tmp_path / "runs", tmp_path / "gate"
    node = start_agent("n2", server=False, join=server)
    server.put("/v1/jobs", once("pay", f"echo >> {runs}; until [ -e {gate} ]; do sleep 0.1; done"))
    (alloc,) = running(server, "pay")
    snapshot = save(server)
    gate.touch()
    wait_for(lambda: (server.put("/v1/system/gc"), server.get("/v1/jobs"))[1] == [], "collection")
    wait_for(lambda: not (node.data_dir / "alloc" / alloc["ID"]).exists(), "the node's clean-up")
    if server_is_lost:
        server.stop()
        shutil.rmtree(server.data_dir)
        server.start()

    server.put("/v1/operator/snapshot", snapshot)
    wait_for(lambda: server.get("/v1/job/pay")["Status"] == "dead", "the job's end")
    server.put("/v1/jobs", job("later"))
    running(server, "later")
    assert runs.read_text() == "\n"
    assert len(server.get("/v1/job/pay/allocations")) == 1
