"""Work that must not be done twice."""

from tests.acceptance.harness import holds, wait_for
from tests.acceptance.job_builders import IDLE, block, job, needs_busybox, task

pytestmark = needs_busybox

ONCE = job("once", block("reschedule", attempts=0, unlimited=False), task(IDLE), type="batch")


def test_a_stopped_batch_allocation_that_forbids_rescheduling_does_not_run_again(agent):
    agent.submit(ONCE)
    (alloc,) = agent.running("once", timeout=90)
    agent.cli("alloc", "stop", "-detach", alloc["ID"])
    wait_for(lambda: agent.allocs("once", "complete"), "end of the allocation", 60)
    holds(lambda: len(agent.allocs("once")) == 1, "a single run", 15)


def test_a_batch_allocation_that_forbids_rescheduling_does_not_run_again_after_a_drain(lab):
    agent = lab.agent()
    agent.submit(ONCE)
    agent.running("once", timeout=90)
    other = lab.agent("n2", server=False, join=agent)
    agent.cli("node", "drain", "-enable", "-force", "-detach", "-yes", agent.node()["ID"])
    wait_for(lambda: agent.allocs("once", "complete"), "end of the allocation", 60)
    holds(lambda: len(other.allocs("once")) == 1, "a single run", 15)
