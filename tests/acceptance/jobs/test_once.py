"""Work that must not be done twice."""

import json

from tests.acceptance.harness import holds, wait_for

IDLE = "while :; do sleep 0.2; done"
ONCE = "reschedule {\n attempts = 0\n unlimited = false\n}"


def job(name, *, kind="service", script=IDLE, in_job="", in_task=""):
    return f"""
job "{name}" {{
  type = "{kind}"
  {in_job}
  group "app" {{
    task "main" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {json.dumps(script)}]
      }}
      {in_task}
    }}
  }}
}}"""


def test_a_stopped_batch_allocation_that_forbids_rescheduling_does_not_run_again(agent):
    agent.submit(job("once", kind="batch", in_job=ONCE))
    (alloc,) = agent.running("once", timeout=90)
    agent.cli("alloc", "stop", "-detach", alloc["ID"])
    wait_for(lambda: agent.allocs("once", "complete"), "end of the allocation", 60)
    holds(lambda: len(agent.allocs("once")) == 1, "a single run", 15)


def test_a_batch_allocation_that_forbids_rescheduling_does_not_run_again_after_a_drain(lab):
    agent = lab.agent()
    agent.submit(job("once", kind="batch", in_job=ONCE))
    agent.running("once", timeout=90)
    other = lab.agent("n2", server=False, join=agent)
    agent.cli("node", "drain", "-enable", "-force", "-detach", "-yes", agent.node()["ID"])
    wait_for(lambda: agent.allocs("once", "complete"), "end of the allocation", 60)
    holds(lambda: len(other.allocs("once")) == 1, "a single run", 15)
