"""What every read takes: prefixes, filters, pages, namespaces and blocking."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from tests.api.jobs import job_file, template_file
from tests.live import wait_for

NAMES = ["list-a.b", "list-bée", "list-cat"]


@pytest.fixture(scope="module", autouse=True)
def listed(agent):
    agent.put("/v1/namespace", {"Name": "other"})
    agent.submit(template_file("list-elsewhere", 'namespace = "other"'))
    for name, priority in zip(NAMES, (10, 60, 60), strict=True):
        agent.submit(job_file(name, count=0, job=f"priority = {priority}"))


def pages(agent, path, field="ID", **query):
    found, token = [], ""
    while token is not None:
        status, headers, body = agent.raw(
            "GET", f"{path}?{urlencode(query | {'next_token': token})}"
        )
        assert status == 200, body
        found.append([each[field] for each in json.loads(body)])
        token = headers["X-Nomad-NextToken"]
    return found


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, [NAMES]),
        ({"per_page": 1}, [[name] for name in NAMES]),
        ({"per_page": 2, "reverse": "true"}, [NAMES[:0:-1], NAMES[:1]]),
        ({"per_page": 1, "filter": "Priority == 60"}, [NAMES[1:2], NAMES[2:]]),
        ({"namespace": "other"}, [["list-elsewhere"]]),
        ({"namespace": "*", "per_page": 3}, [NAMES, ["list-elsewhere"]]),
    ],
)
def test_jobs_are_listed_as_asked(agent, query, expected):
    assert pages(agent, "/v1/jobs", prefix="list-", **query) == expected


def test_evaluations_are_listed_oldest_first(agent):
    chosen = 'TriggeredBy == "job-register" and JobID matches "^list-"'
    assert pages(agent, "/v1/evaluations", "JobID", per_page=2, filter=chosen) == [
        NAMES[:2],
        NAMES[2:],
    ]
    assert agent.get("/v1/evaluations/count?" + urlencode({"filter": chosen}))["Count"] == 3
    assert {each["JobID"] for each in agent.get("/v1/evaluations?job=list-cat")} == {"list-cat"}


def test_blocked_evaluations_are_paged_as_a_filter_would_page_them(agent):
    nowhere = 'datacenters = ["nowhere"]'
    for name in ("unplaced-b", "unplaced-a"):
        agent.submit(job_file(name, job=nowhere))
        wait_for(lambda n=name: agent.get(f"/v1/evaluations?job={n}&status=blocked"), "its wait")
    by_index = pages(agent, "/v1/evaluations", "JobID", per_page=1, status="blocked")
    by_filter = pages(agent, "/v1/evaluations", "JobID", per_page=1, filter='Status == "blocked"')
    assert by_index == by_filter == [["unplaced-b"], ["unplaced-a"]]
    assert agent.get("/v1/evaluations?status=blocked&namespace=other") == []


def test_search_finds_prefixes_and_parts_of_names(agent):
    found = agent.put("/v1/search", {"Prefix": "list-", "Context": "all"})
    assert {context: ids for context, ids in found["Matches"].items() if ids} == {"jobs": NAMES}
    found = agent.put("/v1/search/fuzzy?namespace=other", {"Text": "AI", "Context": "jobs"})
    scope = ["other", "list-elsewhere", "app"]
    assert found["Matches"] == {"tasks": [{"ID": "main", "Scope": scope}]}


def watch(agent, path, index, wait="50s"):
    status, headers, body = agent.raw("GET", f"{path}?index={index}&wait={wait}")
    return status, int(headers["X-Nomad-Index"]), body


@pytest.mark.parametrize("name", ["job", "versions"])
def test_a_blocking_query_waits_for_its_own_job(agent, name):
    path = f"/v1/job/{name}" + {"job": "", "versions": "/versions"}[name]
    agent.submit(template_file(name))
    _, index, body = watch(agent, path, 0)
    assert watch(agent, path, index, "20ms") == (200, index, body)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(watch, agent, path, index + 1)
        agent.submit(template_file(f"beside-{name}"))
        agent.submit(template_file(name, 'meta { edition = "second" }'))
        _, later, body = answer.result()
    assert later > index and b"second" in body


def test_a_blocking_query_waits_for_a_job_to_come_and_to_go(agent):
    status, index, _ = watch(agent, "/v1/job/awaited", 0)
    assert status == 404
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(watch, agent, "/v1/job/awaited", index)
        agent.submit(template_file("awaited"))
        status, index, _ = answer.result()
        assert status == 200
        answer = pool.submit(watch, agent, "/v1/job/awaited", index)
        agent.call("DELETE", "/v1/job/awaited?purge=true")
        assert answer.result()[0] == 404
