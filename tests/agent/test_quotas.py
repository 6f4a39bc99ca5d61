"""Quotas through the CLI and the API of a real agent."""

import json

import pytest

from steppe.cli.files.quota_file import read_quota
from steppe.model.errors import Invalid
from tests.agent.jobs import job, running
from tests.live import wait_for


def put_quota(agent, name, **amounts):
    limits = [{"Region": "global", "RegionLimit": amounts}]
    agent.put("/v1/quota", {"Name": name, "Limits": limits})
    agent.put("/v1/namespace", {"Name": name, "Quota": name})


def test_a_quota_holds_a_job_and_then_lets_it_go(agent):
    def blocked():
        evaluations = agent.get("/v1/job/web/evaluations?namespace=team")
        return [each for each in evaluations if each["Status"] == "blocked"]

    put_quota(agent, "team", MemoryMB=200)
    agent.put("/v1/jobs", job("first", namespace="team"))
    running(agent, "first", namespace="team")
    agent.put("/v1/jobs", job("web", namespace="team", count=3))
    running(agent, "web", namespace="team")
    assert wait_for(blocked, "blocked evaluation")[0]["QuotaLimitReached"] == "team"
    for command, words in [
        ("job status -namespace=team web", 'Quota limit hit "memory exhausted (300 needed > 200'),
        ("job explain -namespace=team web", '2 allocations held by quota "team"'),
        ("quota status team", "200 / 200"),
    ]:
        assert words in agent.cli(*command.split()).stdout

    agent.call("DELETE", "/v1/job/first?namespace=team")
    running(agent, "web", 2, "team")
    put_quota(agent, "team", MemoryMB=300)
    running(agent, "web", 3, "team")
    assert not blocked()


def test_variables_are_held_to_their_storage_limit(agent):
    def write(path, size):
        return agent.raw("PUT", f"/v1/var/{path}?namespace=store", {"Items": {"k": "v" * size}})

    put_quota(agent, "store", Storage={"VariablesMB": 1})
    assert [write(number, 60_000)[0] for number in range(18)] == [200] * 17 + [400]
    assert b'quota "store" allows 1 MiB' in write("more", 60_000)[2]
    assert (write(0, 10)[0], write("more", 60_000)[0]) == (200, 200)


def test_the_commands(agent, tmp_path):
    for flags in [(), ("-json",)]:
        agent.cli("quota", "init", *flags, cwd=tmp_path)
    assert read_quota(f"{tmp_path}/spec.hcl", False) == read_quota(f"{tmp_path}/spec.json", True)
    assert not agent.cli("quota", "apply", tmp_path / "spec.hcl").stderr
    assert (
        "default-quota" in agent.cli("quota", "list", "-t", "{{range .}}{{.Name}} {{end}}").stdout
    )
    stored = json.loads(agent.cli("quota", "inspect", "default-q").stdout)["Spec"]
    assert agent.put("/v1/quota", stored) == {"Warnings": ""}
    agent.cli("quota", "delete", "default-quota")
    assert agent.raw("GET", "/v1/quota/usage/default-quota")[0] == 404


def test_what_limits_nothing_is_named(agent):
    limits = [{"Region": "mars", "RegionLimit": {"Memory": 5}}]
    warnings = agent.put("/v1/quota", {"Name": "idle", "Limits": limits})["Warnings"]
    assert "RegionLimit.Memory" in warnings and 'no limit for "global"' in warnings


def test_refusals(agent):
    put_quota(agent, "used")
    for method, path, body, status, cause in [
        ("DELETE", "quota/used", None, 409, "is in use"),
        ("PUT", "namespace", {"Name": "n", "Quota": "absent"}, 400, "does not exist"),
        ("PUT", "quota", {"Name": "a b"}, 400, "invalid quota name"),
        ("PUT", "quota", {"Name": "q", "Limits": [{}]}, 400, "must name its region"),
        ("PUT", "quota", {"Name": "q", "Limits": [{"Region": "r"}] * 2}, 400, "has 2 limits"),
        ("PUT", "quota", {"Name": "q", "Limits": [{"RegionLimit": {"CPU": "x"}}]}, 400, "CPU"),
    ]:
        found, _, text = agent.raw(method, f"/v1/{path}", body)
        assert (found, cause in text.decode()) == (status, True), text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("memroy = 5", ':3:.*unknown setting "memroy"'),
        ("device {}", "takes one name"),
        ('storage { variables = "lots" }', "is not a size"),
    ],
)
def test_a_mistake_in_a_file_is_refused_with_its_line(tmp_path, text, cause):
    (file := tmp_path / "q.hcl").write_text(f"limit {{\nregion_limit {{\n{text}\n}}\n}}")
    with pytest.raises(Invalid, match=cause):
        read_quota(str(file), False)
