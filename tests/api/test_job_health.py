"""The routes for jobs' health: who sees what, in which order, and when a blocking query ends."""

import asyncio
import json
import re
from urllib.parse import quote

import pytest

from steppe.model.job import Job, ParameterizedJobConfig
from steppe.server.scheduling import health_cache
from tests.api.inside import inside, until
from tests.api.jobs import job_file, template_file
from tests.api.locked import Locked
from tests.live import wait_for

CRASHES = {"script": "exit 42", "group": 'restart { delay = "5m" }'}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with Locked(tmp_path_factory.mktemp("health")) as running:
        running.put("/v1/namespace/team", {"Name": "team"})
        running.submit(job_file("loop", **CRASHES))
        for name, priority in ("a.b", 9), ("a.c", 10), ("zé", 80):
            running.submit(template_file(name, f'priority = {priority}\nnamespace = "team"'))
        wait_for(lambda: running.get("/v1/job/loop/health")["Health"] == "failing", "the crash")
        yield running


def test_a_cause_needs_read_job_and_a_filter_cannot_probe_for_it(agent):
    def listed(secret, route="jobs/health?namespace=*"):
        return json.loads(agent.ask(secret, "GET", route)[1])

    probe = "filter=" + quote('Cause contains "42"')
    reader = agent.user('namespace "default" { capabilities = ["list-jobs", "read-job"] }')
    lister = agent.user('namespace "default" { capabilities = ["list-jobs"] }')
    assert [each["ID"] for each in listed(reader, f"jobs/health?namespace=*&{probe}")] == ["loop"]
    assert [(e["ID"], e["Health"], e["Cause"]) for e in listed(lister)] == [("loop", "failing", "")]
    assert listed(lister, f"jobs/health?{probe}") == []
    assert not any(listed(lister, f"jobs/health/counts?{probe}").values())
    assert sum(listed(lister, "jobs/health/counts?namespace=*").values()) == 1
    assert agent.ask(lister, "GET", "job/loop/health")[0] == 403


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("sort=name", ["a.b", "a.c", "loop", "zé"]),
        ("sort=health", ["loop", "a.b", "a.c", "zé"]),
        ("sort=priority&reverse=true", ["zé", "loop", "a.c", "a.b"]),
        ("sort=submitted&filter=" + quote('Health == "idle"'), ["a.b", "a.c", "zé"]),
    ],
)
def test_a_sorted_list_comes_page_by_page(agent, query, expected):
    found, token = [], ""
    while token is not None:
        page = f"/v1/jobs/health?namespace=*&per_page=1&{query}&next_token={quote(token)}"
        _, headers, body = agent.raw("GET", page)
        found += [each["ID"] for each in json.loads(body)]
        token = headers.get("X-Nomad-NextToken")
    assert found == expected


def test_the_command_line_shows_the_same_health(agent):
    env = {"NOMAD_TOKEN": agent.secret}
    assert re.search(
        r"loop .* failing \(0 of 1 ready\)", agent.cli("job", "status", env=env).stdout
    )
    shown = agent.cli("job", "status", "-short", "loop", env=env).stdout
    assert re.search(r"Health += failing .*\nCause += .*exited with code 42", shown)
    explained = agent.cli("job", "explain", "loop", env=env).stdout
    assert "\nHealth: failing (0 of 1 ready).\n" in explained


def test_a_stop_with_an_index_acts_only_on_that_version(agent):
    seen = agent.submit(template_file("guarded"))["JobModifyIndex"]
    current = agent.submit(template_file("guarded", "priority = 60"))["JobModifyIndex"]
    statuses = [
        agent.raw("DELETE", f"/v1/job/guarded?purge=true&cas={each}")[0]
        for each in (seen, current, current)
    ]
    assert statuses == [409, 200, 409]


def store(agent, name, priority=50, **fields):
    fields |= {"type": "batch", "parameterized_job": ParameterizedJobConfig()}
    job = Job(namespace="default", id=name, priority=priority, **fields)
    return agent.store.transact(lambda tx: tx.put(tx.state.jobs, job))


@inside()
async def test_a_blocking_query_ends_when_health_changes(agent):
    await store(agent, "a")
    blocking = f"index={agent.state.index}&wait=5m"
    async with asyncio.TaskGroup() as tasks:
        one, listed, counts = (
            tasks.create_task(agent.get(f"{route}?{blocking}"))
            for route in ("job/a/health", "jobs/health", "jobs/health/counts")
        )
        await until(lambda: agent.context.load.blocking_queries.used == 3)
        await store(agent, "a", stop=True)
    assert one.result()[0]["Health"] == listed.result()[0][0]["Health"] == "stopped"
    assert counts.result()[0]["stopped"] == 1


@inside()
async def test_health_is_derived_only_when_asked_for_and_once_for_each_change(agent, monkeypatch):
    derived, assess = [], health_cache.assess

    def counted(state, job, now):
        derived.append(job.id)
        if job.priority == 1 and derived.count(job.id) == 1:
            now.is_before(now.time + 10**9)  # as for a symptom that lapses in a second
        return assess(state, job, now)

    monkeypatch.setattr(health_cache, "assess", counted)
    for name in "abc":
        await store(agent, name)
    await agent.get("jobs")
    assert not derived and not agent.context.health_cache
    await agent.get("jobs/health")
    await store(agent, "b", 60)
    assert derived == ["a", "b", "c"]
    await agent.get("jobs/health?sort=health")
    assert derived == ["a", "b", "c", "b"]

    for name, route in ("d", "job/d/health"), ("e", "jobs/health"):
        await store(agent, name, 1)
        await agent.get(f"{route}?index={agent.state.index}&wait=5m")  # no commit ends this wait
        assert derived.count(name) == 2
