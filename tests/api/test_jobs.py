"""What the routes for jobs do that neither Nomad's CLI nor python-nomad reaches."""

import json
import urllib.request

from tests.api.jobs import deployment, job_file, template_file


def parsed(agent, hcl, **options):
    return agent.put("/v1/jobs/parse", {"JobHCL": hcl, **options})


def test_parse_takes_variables_and_fills_in_defaults_on_request(agent):
    hcl = 'variable "size" {}\n' + job_file("parsed", count="var.size")
    plain = parsed(agent, hcl, Variables="size = 3")
    assert (plain["TaskGroups"][0]["Count"], plain.get("Priority")) == (3, None)
    assert parsed(agent, hcl, Variables="size = 3", Canonicalize=True)["Priority"] == 50


def test_validate_answers_with_each_problem(agent):
    job = parsed(agent, job_file("checked"))
    assert agent.put("/v1/validate/job", {"Job": job})["Error"] == ""
    job["Priority"], job["TaskGroups"][0]["Count"] = 1000, -1
    verdict = agent.put("/v1/validate/job", {"Job": job})
    assert "priority" in verdict["Error"].lower() and len(verdict["ValidationErrors"]) == 2


def test_keys_may_come_in_any_case_after_a_byte_order_mark(agent):
    body = "\ufeff" + json.dumps(
        {"job": parsed(agent, template_file("cased")), "enforceindex": True}
    )
    assert agent.raw("POST", "/v1/jobs", body.encode())[0] == 200
    status, _, text = agent.raw("POST", "/v1/jobs", body.encode())
    assert status == 409 and text.startswith(b"Enforcing job modify index")


def test_the_querys_namespace_beats_the_jobs_own(agent):
    for name in ("own", "asked"):
        agent.put(f"/v1/namespace/{name}", {})
    body = {"Job": parsed(agent, template_file("placed", 'namespace = "own"'))}
    for query, expected in (("", ["own"]), ("?namespace=asked", ["asked", "own"])):
        agent.put(f"/v1/jobs{query}", body)
        found = agent.get("/v1/jobs?namespace=*&prefix=placed")
        assert [each["Namespace"] for each in found] == expected


def test_counts_and_resources_can_be_preserved(agent):
    agent.submit(template_file("kept", count=2, task="resources { cpu = 123 }"))
    job = parsed(agent, template_file("kept", "priority = 60"))
    agent.put("/v1/jobs", {"Job": job, "PreserveCounts": True, "PreserveResources": True})
    stored = agent.get("/v1/job/kept")
    (group,) = stored["TaskGroups"]
    assert (stored["Priority"], group["Count"], group["Tasks"][0]["Resources"]["CPU"]) == (
        60,
        2,
        123,
    )


def test_deleting_a_job_is_safe_to_repeat(agent):
    assert agent.call("DELETE", "/v1/job/nosuch?purge=true")["EvalID"] == ""


def test_a_purged_jobs_allocations_are_listed_only_on_request(agent):
    agent.submit(job_file("reborn"))
    (alloc,) = agent.running("reborn")
    agent.call("DELETE", "/v1/job/reborn?purge=true")
    agent.submit(job_file("reborn", count=0))
    assert agent.allocs("reborn") == []
    assert [each["ID"] for each in agent.get("/v1/job/reborn/allocations?all=true")] == [
        alloc["ID"]
    ]
    assert agent.get(f"/v1/allocation/{alloc['ID']}")["Job"]["TaskGroups"][0]["Count"] == 1


def test_explain_says_where_an_allocation_is(agent):
    agent.submit(job_file("told"))
    (alloc,) = agent.running("told")
    (story,) = agent.get("/v1/job/told/explain")["Allocations"]
    assert story["ID"] == alloc["ID"] and "n1" in story["Sentences"][0]


def test_the_event_stream_replays_selects_and_follows(agent):
    index = agent.submit(job_file("observed"))["JobModifyIndex"]
    agent.submit(template_file("unrelated"))
    deployment(agent, "observed")
    topics = "topic=Job:observed&topic=Allocation:observed"
    url = f"{agent.address}/v1/event/stream?index={index}&{topics}"
    seen = []
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        url, timeout=60
    ) as lines:
        agent.call("DELETE", "/v1/job/observed")
        while "JobDeregistered" not in [event["Type"] for event in seen]:
            seen += json.loads(lines.readline()).get("Events", [])
    assert seen[0]["Type"] == "JobRegistered" and seen[0]["Payload"]["Job"]["ID"] == "observed"
    assert {event["Topic"] for event in seen} == {"Job", "Allocation"}
    assert all("observed" in (event["Key"], *(event["FilterKeys"] or ())) for event in seen)


def test_a_scaled_job_keeps_its_source(agent):
    task = {"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/true"}}
    group = {"Name": "g", "Tasks": [task]}
    sent = {"ID": "sourced", "Type": "batch", "Datacenters": ["none"], "TaskGroups": [group]}
    agent.put("/v1/jobs", {"Job": sent, "Submission": {"Source": "# as written", "Format": "hcl2"}})
    agent.put("/v1/job/sourced/scale", {"Target": {"Group": "g"}, "Count": 2})
    assert agent.get("/v1/job/sourced/submission?version=1")["Source"] == "# as written"
