"""A blocking query or a stream is woken by what it watches, and by nothing else."""

import asyncio
import json
from itertools import count
from random import Random
from unittest import mock

from msgspec.structs import replace

from steppe.api.reading import listing
from steppe.api.routes import events
from steppe.api.watches import watchers
from steppe.api.watches.selections import Selection
from steppe.model.acl import Policy
from steppe.model.allocation import Allocation
from steppe.model.cluster import Namespace
from steppe.model.connect import Connect
from steppe.model.deployment import Deployment
from steppe.model.discovery import ServiceRegistration
from steppe.model.evaluation import Evaluation
from steppe.model.job import Job, TaskGroup
from steppe.model.service import Service
from steppe.model.variable import SealedVariable, VariableMetadata
from steppe.protocol import websocket
from steppe.protocol.lookups import ClaimVolume, ListInstances, ListVariables, ReadZone
from steppe.server.security.access import AccessResolver
from tests.api.inside import allocations, inside, until

TABLES = {
    Allocation: "allocations",
    Deployment: "deployments",
    Evaluation: "evaluations",
    Job: "jobs",
    Namespace: "namespaces",
    Policy: "policies",
    SealedVariable: "variables",
    ServiceRegistration: "registrations",
}
_numbers = count()


def instance(name="web", **fields):
    usual = {"id": f"i{next(_numbers):06}", "namespace": "default", "job_id": name}
    usual |= {"alloc_id": "a", "node_id": "n", "datacenter": "dc1"}
    return ServiceRegistration(service_name=name, **usual | fields)


def variable(path, namespace="default"):
    return SealedVariable(namespace=namespace, path=path, key_id="k", ciphertext=b"")


def job(name, namespace="default"):
    return Job(id=name, namespace=namespace, stop=True)


def alloc(**fields):
    return replace(allocations(1, Random(next(_numbers)))[0], **fields)


def evaluation(job_id):
    usual = {"type": "service", "priority": 50, "triggered_by": "job-register", "status": "failed"}
    return Evaluation(id=f"e{next(_numbers)}", namespace="default", job_id=job_id, **usual)


def deployment(job_id):
    usual = {"job_version": 0, "job_modify_index": 1, "job_create_index": 1, "task_groups": {}}
    usual |= {"namespace": "default", "status": "failed"}
    return Deployment(id=f"d{next(_numbers)}", job_id=job_id, **usual)


async def put(agent, *records, table=None):
    def work(tx):
        return [tx.put(tx.state.tables[table or TABLES[type(each)]], each) for each in records]

    return await agent.store.transact(work)


async def delete(agent, record):
    table = agent.state.tables[TABLES[type(record)]]
    await agent.store.transact(lambda tx: tx.delete(table, table.key_of(record)))


async def ask(agent, path, index=0, **options):
    url = f"/v1/{path}{'&' if '?' in path else '?'}index={index}"
    async with agent.http.get(url, **options) as answer:
        assert answer.status in (200, 404), await answer.text()
        return int(answer.headers["X-Nomad-Index"]), await answer.text()


async def blocked(agent, path, index, **options):
    limit = agent.context.load.blocking_queries
    before, waiting = limit.used, asyncio.create_task(ask(agent, path, index, **options))
    await until(lambda: limit.used > before or waiting.done())
    assert not waiting.done(), path
    return waiting


def spy(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


ROUTES = {  # a record that the route shows, and one of the same table that it does not
    "vars?prefix=a/": (variable("a/1"), variable("ab")),
    "vars?prefix=b&namespace=*": (variable("b"), variable("a")),
    "vars?namespace=other": (variable("c", "other"), variable("c")),
    "service/web": (instance(), instance("db")),
    "service/db?namespace=other": (instance("db", namespace="other"), instance("db")),
    "service/cache?namespace=*": (instance("cache", namespace="other"), instance("db")),
    "services?prefix=que": (instance("queue"), instance("db")),
    "services/summary": (instance("shown"), instance("shown", namespace="other")),
    "jobs/statuses?namespace=other": (job("shown", "other"), job("shown")),
    "jobs?prefix=ap": (job("app"), job("app", "other")),
    "job/one": (job("one"), job("two")),
    "allocations?prefix=abc": (alloc(id="abcd"), alloc(id="abdd")),
    "allocations?namespace=other": (alloc(namespace="other"), alloc()),
    "job/mine/allocations": (alloc(job_id="mine"), alloc()),
    "node/n7/allocations": (alloc(node_id="n7"), alloc()),
    "job/mine/evaluations": (evaluation("mine"), evaluation("web")),
    "evaluations?job=ours": (evaluation("ours"), evaluation("web")),
    "job/mine/deployments": (deployment("mine"), deployment("web")),
}


@inside()
async def test_a_query_is_woken_only_when_one_of_its_records_comes_or_goes(agent):
    await put(agent, Namespace(name="other"), variable("first"), instance("first"), job("first"))
    await put(agent, alloc(), evaluation("first"), deployment("first"))
    for path, (shown, other) in ROUTES.items():
        first, without = await ask(agent, path)
        waiting = await blocked(agent, path, first)
        with spy(watchers.Watchers, "_wake_some") as wake:
            await put(agent, other)
            await delete(agent, other)
        assert not wake.called, path
        await put(agent, shown)
        second, text = await waiting
        assert second > first and text != without, path

        await put(agent, other)  # between two polls
        waiting = await blocked(agent, path, second)
        await delete(agent, shown)
        third, text = await waiting
        assert third > second and text == without, path
        assert (await ask(agent, path, second))[0] == third, "a late poll missed the deletion"


@inside()
async def test_the_queue_the_plugins_and_the_mesh_are_not_woken_by_other_work(agent):
    queued = replace(evaluation("waits"), status="blocked", type="batch")
    await put(agent, job("first"), evaluation("first"))
    paths = "queue", "plugins?type=csi", "mesh/graph"
    waiting = [await blocked(agent, path, (await ask(agent, path))[0]) for path in paths]
    with spy(watchers.Watchers, "_wake_some") as wake:
        await put(agent, job("web"), evaluation("web"), alloc())
    assert not wake.called
    await put(agent, queued)
    await waiting[0]
    meshed = TaskGroup(name="g", services=(Service(name="api", connect=Connect(native=True)),))
    await put(agent, replace(job("api"), task_groups=(meshed,)), table="job_versions")
    await waiting[2]
    waiting[1].cancel()


@inside()
async def test_the_statuses_of_named_jobs_are_woken_only_by_those_jobs(agent):
    await put(agent, job("mine"), job("web"))
    named = {"json": {"Jobs": [{"ID": "mine"}]}}
    child = replace(job("mine/1"), parent_id="mine")
    for record in alloc(job_id="mine"), deployment("mine"), child, job("mine"):
        index, _ = await ask(agent, "jobs/statuses", **named)
        waiting = await blocked(agent, "jobs/statuses", index, **named)
        with spy(watchers.Watchers, "_wake_some") as wake:
            await put(agent, alloc(), deployment("web"), job("web"))
        assert not wake.called
        await put(agent, record)
        assert (await waiting)[0] > index


@inside()
async def test_a_forgotten_watch_misses_nothing_and_idle_ones_are_bounded(agent, monkeypatch):
    monkeypatch.setattr(watchers, "IDLE_BYTES", 10_000)
    [own] = await put(agent, instance())
    index, _ = await ask(agent, "service/web")
    await delete(agent, own)
    for number in range(30):
        await ask(agent, f"service/{number}{'x' * 1000}")
    assert len(agent.context.watchers._idle) < 10
    assert await ask(agent, "service/web", index) == (agent.state.registrations.index, "[]")


@inside()
async def test_a_caller_cannot_tell_when_a_variable_that_it_may_not_list_changes(agent):
    rules = 'namespace "default" { variables { path "open/*" { capabilities = ["list"] } } }'
    await agent.http.put("/v1/acl/policy/p", json={"Name": "p", "Rules": rules})
    made = await agent.http.put("/v1/acl/token", json={"Type": "client", "Policies": ["p"]})
    headers = {"X-Nomad-Token": (await made.json())["SecretID"]}
    await put(agent, variable("first"))
    waiting = await blocked(agent, "vars", agent.state.variables.index, headers=headers)
    await put(agent, variable("hidden"))
    await ask(agent, "vars")
    await put(agent, variable("open/1"))
    assert [each["Path"] for each in json.loads((await waiting)[1])] == ["open/1"]


@inside()
async def test_watchers_of_a_service_share_one_answer_as_far_as_their_rights_agree(agent):
    rules = 'namespace "other" { policy = "read" }'
    await agent.http.put("/v1/acl/policy/p", json={"Name": "p", "Rules": rules})
    made = await agent.http.put("/v1/acl/token", json={"Type": "client", "Policies": ["p"]})
    headers = {"X-Nomad-Token": (await made.json())["SecretID"]}
    await put(agent, Namespace(name="other"), *(instance() for _ in range(300)))
    path, index = "service/web?namespace=*&all", agent.state.index
    owners = [await blocked(agent, path, index) for _ in range(5)]
    others = [await blocked(agent, path, index, headers=headers) for _ in range(5)]
    with spy(listing.ListQuery, "filtered") as filtered, spy(listing, "rows_text") as encoded:
        await put(agent, instance(namespace="other"))
        answers = await asyncio.gather(*owners, *others)
    assert [len(json.loads(text)) for _, text in answers] == [301] * 5 + [1] * 5
    assert encoded.call_count == 2 + 1  # blocks
    assert filtered.call_count == 2 + encoded.call_count


@inside()
async def test_a_crowd_is_woken_in_slices_and_holds_up_no_other_watcher(agent):
    hub, table, woken = watchers.Watchers(agent.store), agent.state.registrations, []

    async def wait(name):
        await hub.next_change([Selection(table).where(service_name=name)])
        woken.append(name)

    async with asyncio.TaskGroup() as tasks:
        for name in ["web"] * 1000 + ["db"]:
            tasks.create_task(wait(name))
        await asyncio.sleep(0)
        await put(agent, instance("web"), instance("db"))
        while (before := len(woken)) < 1001:
            await asyncio.sleep(0)
            assert len(woken) - before <= watchers.WOKEN_AT_ONCE
    assert woken.index("db") < 2


@inside()
async def test_a_list_by_prefix_looks_only_at_the_records_under_it(agent):
    names = [f"{letter}{number}" for letter in "ac" for number in range(300)] + ["b1", "b2"]
    spaces = "default", "other"
    await put(agent, Namespace(name="other"), *(variable(n, s) for n in names for s in spaces))
    await put(agent, *(job(name, space) for name in names for space in spaces))
    for kind in "vars", "jobs":
        for namespace, expected in ("other", ["other"]), ("*", spaces):
            with spy(listing.ListQuery, "_kept") as examined:
                rows, _ = await agent.get(f"{kind}?prefix=b&namespace={namespace}")
            found = [(row["Namespace"], row.get("Path") or row["ID"]) for row in rows]
            assert found == [(space, name) for space in expected for name in ("b1", "b2")]
            assert sum(len(call.args[1].records) for call in examined.call_args_list) == len(rows)


@inside()
async def test_a_stream_is_woken_only_for_its_events_and_never_falls_behind_others(
    agent, monkeypatch
):
    monkeypatch.setattr("steppe.server.events.MAX_CHANGES_KEPT", 1)
    path = f"/v1/event/stream?topic=Service:web&topic=Variable&index={agent.state.index + 1}"
    async with agent.http.get(path) as stream:
        await until(lambda: agent.context.server.events._waiting)
        with spy(events, "_send_commit") as sent:
            for other in instance("db"), instance(namespace="other"), evaluation("web"):
                await put(agent, other)
            for own, topic in (instance(), "Service"), (variable("a"), "Variable"):
                await put(agent, own)
                while not (line := json.loads(await stream.content.readline())):
                    pass
                assert [each["Topic"] for each in line["Events"]] == [topic]
        assert sent.call_count == 2


@inside()
async def test_nodes_are_told_only_of_their_lookups_and_share_one_encoded_answer(agent):
    watches, told = agent.context.server.watches, []
    web = ListInstances(namespace="default", service_name="web")
    under = ListVariables(namespace="default", prefix="a/")
    claim = ClaimVolume(namespace="default", alloc_id="a", volume_id="v")
    for lookup in web, under, claim, ReadZone():
        watches.begin(lookup, told.append)
    told.clear()
    await put(agent, variable("b"), alloc())
    assert not told
    await put(agent, instance("db"))
    assert told == [ReadZone()]
    await put(agent, instance(), variable("a/1"))
    assert set(told) == {ReadZone(), web, under}
    assert list(map(type, watches.answer(under).variables)) == [VariableMetadata]
    first = websocket._frame(watches.answer(web))
    assert websocket._frame(watches.answer(web)) is first
    await put(agent, instance())
    assert len(websocket._frame(watches.answer(web))) > len(first)


@inside()
async def test_a_new_token_has_no_other_tokens_open_request_checked_again(agent):
    async def new_token():
        async with agent.http.put("/v1/acl/token", json={"Type": "management"}) as made:
            return await made.json()

    token = await new_token()
    url, headers = "/v1/jobs?index=999999", {"X-Nomad-Token": token["SecretID"]}
    waiting = asyncio.ensure_future(agent.http.get(url, headers=headers))
    await until(lambda: agent.context.load.blocking_queries.used)
    with spy(AccessResolver, "identify") as identify:
        await new_token()
    assert not identify.called
    await agent.http.delete(f"/v1/acl/token/{token['AccessorID']}")
    assert (await waiting).status == 403
