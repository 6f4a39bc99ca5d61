"""What the web UI asks for: summaries, many logs in one stream, and actions on what was seen."""

import base64
import json
from operator import itemgetter

import pytest

from tests.api.jobs import job_file
from tests.live import wait_for

SERVICE = 'service {\n name = "web"\n provider = "nomad"\n tags = ["b", "a"]\n}'
RESOURCES = "resources {\n cpu = 70\n memory = 30\n}"


def test_summaries_add_up_instances_and_what_they_hold(agent):
    def held():
        (node,) = agent.get("/v1/nodes/health")
        return itemgetter("Allocations", "AllocatedCPU", "AllocatedMemoryMB", "MemoryMB")(node)

    agent.submit(job_file("web", count=2, group=SERVICE, task=RESOURCES))
    expected = {"Namespace": "default", "Name": "web", "Tags": ["a", "b"], "Jobs": ["web"]}
    expected |= {"Instances": 2, "Passing": 2, "Critical": 0}
    wait_for(lambda: agent.get("/v1/services/summary") == [expected], "both instances")
    assert held() == (2, 140, 60, 100_000)
    agent.call("DELETE", "/v1/job/web")
    wait_for(lambda: held() == (0, 0, 0, 100_000), "an empty node")


def test_log_frames_follow_each_task_to_its_end_and_name_only_the_jobs_own(agent):
    script = "echo out $NOMAD_ALLOC_INDEX; echo err >&2"
    agent.submit(job_file("said", kind="batch", count=2, script=script))
    agent.submit(job_file("other", kind="batch", count=0))
    stubs = wait_for(lambda: agent.allocs("said"), "allocations")
    names = {each["ID"]: each["Name"] for each in stubs}
    query = f"log-frames?offset=100&allocs={','.join(names)}"
    status, _, body = agent.raw("GET", f"/v1/job/said/{query}")
    frames = [each for each in json.loads(b"[%s]" % body.replace(b"}{", b"},{")) if "Data" in each]
    assert status == 200
    assert {(names[e["AllocID"]], e["Type"], base64.b64decode(e["Data"])) for e in frames} == {
        ("said.app[0]", "stdout", b"out 0\n"),
        ("said.app[1]", "stdout", b"out 1\n"),
        ("said.app[0]", "stderr", b"err\n"),
        ("said.app[1]", "stderr", b"err\n"),
    }
    assert agent.raw("GET", f"/v1/job/other/{query}")[0] == 404


def test_log_frames_refuse_too_many_tasks(agent):
    tasks = "".join(
        f'task "t{n}" {{\n driver = "raw_exec"\n config {{ command = "/bin/true" }}\n'
        ' template {\n data = "{{ with nomadVar \\"absent\\" }}{{ end }}"\n'
        ' destination = "x"\n}\n}\n'
        for n in range(40)
    )
    agent.submit(job_file("many", group=tasks))
    (allocation,) = wait_for(lambda: agent.allocs("many"), "an allocation")
    status, _, body = agent.raw("GET", f"/v1/job/many/log-frames?allocs={allocation['ID']}")
    assert (status, body) == (400, b"these allocations have 41 tasks, and the limit is 40")


@pytest.mark.parametrize(("operation", "kind"), [("rerun", "batch"), ("redeploy", "service")])
def test_an_operation_on_a_job_that_has_changed_since_is_refused(agent, operation, kind):
    route = f"/v1/job/{operation}-me"
    agent.submit(job_file(f"{operation}-me", kind=kind, count=int(kind == "batch"), script="true"))
    wait_for(lambda: kind == "service" or agent.get(route)["Status"] == "dead", "the run's end")
    seen = {"JobModifyIndex": agent.get(route)["JobModifyIndex"]}
    agent.put(f"{route}/{operation}", seen)
    status, _, body = agent.raw("PUT", f"{route}/{operation}", seen)
    assert (status, agent.get(route)["Version"]) == (409, 1)
    assert body.startswith(b"Enforcing job modify index")
