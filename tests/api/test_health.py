"""A background loop that keeps failing shows in the agent's health and metrics."""

import asyncio

import pytest
from prometheus_client.parser import text_string_to_metric_families

from steppe.api import telemetry
from steppe.base import loops
from steppe.model.errors import Unavailable
from tests.api.inside import inside, until

HEALTHY = {"server": {"ok": True, "message": "ok"}}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(loops, "_FIRST_PAUSE_SECONDS", 0)


async def fail(loop, error, times):
    errors = [error] * times

    async def work():
        if errors:
            raise errors.pop()

    await loops.retry_forever(loop, work)


async def health(agent, query=""):
    async with agent.http.get(f"/v1/agent/health{query}") as answer:
        return answer.status, await answer.json()


async def counts(agent, loop):
    text = await (await agent.http.get("/v1/metrics?format=prometheus")).text()
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {each.name: each.value for each in samples if each.labels.get("loop") == loop}


@inside()
async def test_a_loop_that_keeps_failing_is_unhealthy_until_it_recovers(agent, monkeypatch):
    await fail("buggy", KeyError("a user's data"), times=2)
    assert await health(agent) == (200, HEALTHY)

    await fail("buggy", KeyError("a user's data"), times=1)
    message = "buggy has failed 3 times, last with KeyError: see the agent's log"
    unhealthy = 503, HEALTHY | {"loops": {"ok": False, "message": message}}
    assert await health(agent) == await health(agent, "?type=server") == unhealthy
    assert await counts(agent, "buggy") == {"steppe_loop_faults_total": 3}

    monkeypatch.setattr(loops, "_RECOVERY_SECONDS", 0)
    assert await health(agent) == (200, HEALTHY)


@inside()
async def test_a_foreseen_error_is_counted_and_leaves_the_agent_healthy(agent):
    await fail("waiting", Unavailable("the disk is full"), times=5)
    assert await health(agent) == (200, HEALTHY)
    assert await counts(agent, "waiting") == {"steppe_loop_retries_total": 5}


@inside()
async def test_a_fault_in_one_of_the_agents_own_loops_does_not_end_it(agent, monkeypatch):
    monkeypatch.setattr(telemetry, "_LAG_PROBE_SECONDS", None)
    running = asyncio.create_task(agent.context.telemetry.run())
    await until(loops.failing)
    assert (await health(agent))[1]["loops"]["message"].startswith("telemetry has failed")
    assert running.cancel()
