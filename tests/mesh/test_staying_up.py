"""No request fails while instances, agents and certificates come and go. On real Envoy."""

import contextlib
import signal

import psutil
import pytest

from tests.live import free_port, wait_for
from tests.mesh.jobs import (
    WITHOUT_DOCKER,
    Load,
    ask,
    connect,
    get,
    job,
    needs_envoy,
    serving,
    told,
    upstream,
)  # fmt: skip

pytestmark = needs_envoy


def reaches(port, instances):
    names = {each["AllocID"] for each in instances}
    wait_for(lambda: {get(port) for _ in range(2 * len(names))} == names, "every instance")


def have_answered(instances, *loads):
    """A kept connection stays with one instance, so the others may get few requests."""
    names = {each["AllocID"] for each in instances}
    wait_for(lambda: names <= {name for each in loads for name in each.answers}, "their answers")


def rolled_out(agent, name, version):
    def is_over():
        latest = agent.get(f"/v1/job/{name}/deployment")
        return (latest["JobVersion"], latest["Status"]) == (version, "successful")

    wait_for(is_over, "the end of the rollout")


def on(agent, hcl):
    place = f'constraint {{\n attribute = "${{node.unique.name}}"\n value = "{agent.name}"\n}}'
    return hcl.replace('group "g" {', f'group "g" {{\n{place}\n')


def process(alloc_id, task):
    def is_it(candidate):
        env = candidate.info["environ"] or {}
        return (env.get("NOMAD_ALLOC_ID"), env.get("NOMAD_TASK_NAME")) == (alloc_id, task)

    return next(filter(is_it, psutil.process_iter(["environ"])), None)


@pytest.mark.parametrize("protocol", ["tcp", "http"])
def test_a_rolling_update_and_a_restart_fail_no_request(agent, protocol):
    name, port = f"rolled-{protocol}", free_port()
    agent.submit(job(name, count=2, protocol=protocol))
    agent.submit(job("caller", upstream(name, port)))
    reaches(port, old := serving(agent, name, 2))

    with Load(port, "/slow") as slow, Load(port, keep_alive=protocol == "http") as quick:
        have_answered(old, slow, quick)
        agent.submit(job(name, count=2, protocol=protocol, env="DELAY = 0.5"))
        rolled_out(agent, name, 1)
        new = serving(agent, name, 2)
        restarted = f"/v1/allocation/{new[0]['AllocID']}"
        agent.put(f"/v1/client/allocation/{new[0]['AllocID']}/restart", {})
        wait_for(lambda: agent.get(restarted)["TaskStates"]["app"]["Restarts"], "the restart")
        serving(agent, name, 2)
        quick.more()
        have_answered(new, slow, quick)
    assert (slow.failures, quick.failures) == ([], [])
    assert {each["AllocID"] for each in (*old, *new)} == {*slow.answers, *quick.answers}


def test_a_caller_that_hears_nothing_goes_on_and_passes_over_a_stopped_instance(start_agent):
    server = start_agent(config=WITHOUT_DOCKER)
    node = start_agent("n2", server=False, join=server, config=WITHOUT_DOCKER)
    tcp, http = free_port(), free_port()
    server.submit(on(server, job("pair", count=2, protocol="http")))
    server.submit(on(node, job("caller", upstream("pair", tcp) + upstream("pair", http, "http"))))
    reaches(tcp, instances := serving(server, "pair", 2))
    reaches(http, instances)
    rolled_out(server, "pair", 0)
    caller = server.allocs("caller")[0]["ID"]

    with Load(tcp) as fresh, Load(http, keep_alive=True) as kept:
        node.stop(signal.SIGKILL)
        server.put("/v1/job/pair/scale", {"Count": 1, "Target": {"Group": "g"}})
        wait_for(lambda: server.allocs("pair", "complete"), "a stopped instance")
        fresh.more()
        server.stop(signal.SIGKILL)
        fresh.more()
    assert (fresh.failures, kept.failures) == ([], [])

    # With no server, the restarted agent has only what it knew before.
    node._is_up = lambda: "no session with the server" in node.log()
    node.start()
    (old := process(caller, "connect-proxy-caller")).kill()
    wait_for(lambda: process(caller, "connect-proxy-caller") not in (None, old), "a new sidecar")
    wait_for(lambda: get(tcp), "an answer")


def test_a_problem_that_ends_while_the_agent_is_down_is_reported_as_over(start_agent):
    server = start_agent(config=WITHOUT_DOCKER)
    node = start_agent("n2", server=False, join=server, config=WITHOUT_DOCKER)
    server.submit(on(node, job("caller", upstream("late", free_port()))))
    told(server, "caller", '"late" has no healthy instance')

    node.stop()
    server.submit(on(server, job("late")))
    serving(server, "late")
    (known,) = node.data_dir.glob("**/secrets/knowledge.json")
    known.unlink()  # so that the restarted agent never sees the problem itself
    node.start()

    wait_for(lambda: server.get("/v1/job/caller/health")["Health"] == "healthy", "its recovery")


def test_renewal_and_rotation_drop_no_connection(start_agent):
    agent = start_agent(config=WITHOUT_DOCKER + 'mesh { certificate_ttl = "8s" }')
    port = free_port()
    agent.submit(job("keyed"))
    agent.submit(job("caller", upstream("keyed", port)))
    reaches(port, serving(agent, "keyed"))

    def statuses():
        return agent.get("/v1/mesh/status")

    (first_root,) = statuses()[0]["TrustedRootIDs"]
    with Load(port) as load, contextlib.closing(connect(port)) as kept:
        ask(kept)
        before = kept.sock
        agent.put("/v1/mesh/ca/rotate")

        def have_moved_on():
            trusted = [each["TrustedRootIDs"] for each in statuses()]
            return all(roots and first_root not in roots for roots in trusted)

        wait_for(have_moved_on, "the end of the first root and of its certificates")
        load.more()
        assert ask(kept) and kept.sock is before
    assert load.failures == []
