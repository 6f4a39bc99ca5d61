"""What a server finds wrong with a job, how it judges a run, and how long it keeps a failure."""

import asyncio

import pytest

from steppe.client.policy import events
from steppe.drivers.driver import Finished
from steppe.model.allocation import Allocation
from steppe.model.task_state import TaskState
from steppe.model.time import HOUR, MINUTE, SECOND
from steppe.server import garbage
from steppe.server.config import ServerConfig
from steppe.server.scheduling.causes import diagnose
from steppe.server.scheduling.symptoms import Now, symptoms
from steppe.server.workloads import dispatch
from steppe.state.outcomes import outcome
from steppe.state.steps import run_cooperatively
from steppe.state.tables import State
from tests.server.scenario import scenario

NOW = 10 * HOUR
ONCE = 'restart {\nattempts = 0\nmode = "fail"\n}\nreschedule { attempts = 0 }'
STARTED = events.basic("Started", "Task started by client", NOW)


def exited(code, **how):
    return events.terminated(Finished(exit_code=code, started_at=0, finished_at=NOW, **how))


def retry(when=NOW):
    return events.restarting("Restart within policy", MINUTE, when)


def said(kind, message, when=NOW):
    return events.with_message(kind, message, when)


TASKS = {  # the task's state and events, and a part of each symptom
    "a crash loop": (
        "pending",
        [exited(1), retry(), STARTED, exited(42), retry()],
        ["keeps failing: it exited with code 42"],
    ),
    "out of memory": ("pending", [exited(137, oom_killed=True), retry()], ["out of memory"]),
    "a check restarts it": (
        "pending",
        [events.restart_signaled("check x", NOW), exited(143), retry()],
        ["check x"],
    ),
    "a later event does not hide a crash": (
        "pending",
        [exited(3), retry(), said("Template", "Missing: x")],
        ["code 3", "Missing: x"],
    ),
    "it cannot start": ("pending", [events.driver_failure("no image", NOW), retry()], ["no image"]),
    "it waits its turn": ("running", [STARTED, said("Waiting", "Waiting its turn")], ["its turn"]),
    "an outage": ("running", [STARTED, said("Consul", "it is down", 0)], ["it is down"]),
    "an outage that is over": ("running", [STARTED, said("Credentials", "Got a token")], []),
    "an upstream that stays down": ("running", [STARTED, said("Mesh", "x is down", 0)], ["x is"]),
    "an upstream that is back": ("running", [STARTED, said("Mesh", "Resolved: x is down")], []),
    "a crash of long ago": ("running", [exited(1), retry(NOW - HOUR), STARTED], []),
    "a restart on request": (
        "pending",
        [exited(143), events.restarting("Restart requested", 0, NOW)],
        [],
    ),
}


@pytest.mark.parametrize("case", TASKS)
def test_a_task_s_events_give_its_symptoms(case, monkeypatch):
    monkeypatch.setattr("steppe.server.scheduling.symptoms._of_checks", lambda *_: ())
    status, history, expected = TASKS[case]
    allocation = Allocation(
        id="a", namespace="default", name="j.g[0]", job_id="j", task_group="g", node_id="n",
        task_states={"t": TaskState(state=status, events=tuple(history))}, create_time=NOW,
    )  # fmt: skip
    found = [each.headline for each in symptoms(State(), allocation, Now(NOW))]
    assert len(found) == len(expected) and all(map(str.__contains__, found, expected)), found


def stored(cluster, name):
    return cluster.state.jobs.get(("default", name))


async def headlines(cluster, name):
    now = await cluster.do(lambda tx: tx.now)
    found = await run_cooperatively(diagnose(cluster.state, stored(cluster, name), Now(now)))
    return " ".join(each.symptom.headline for each in found)


async def collect(cluster, *, hours_later):
    def later(tx):
        keys = [each.key for each in tx.state.jobs]
        usual = ServerConfig()
        names = "job_gc_threshold", "eval_gc_threshold", "batch_eval_gc_threshold"
        ages = {name: max(getattr(usual, name) - hours_later * HOUR, 0) for name in names}
        garbage._collect_jobs(keys, ServerConfig(**ages), tx)

    await cluster.do(later)


@scenario
async def test_a_failed_run_outlasts_successful_ones_and_the_last_success_outlasts_both(cluster):
    async def launch(code):
        await cluster.run(
            "p", job='type = "batch"\nparameterized {}', group=ONCE, lasts=1, code=code
        )
        before = {each.id for each in cluster.state.jobs}
        await cluster.do(dispatch.dispatch, ("default", "p"))
        await asyncio.sleep(30)
        (child,) = {each.id for each in cluster.state.jobs} - before
        return child

    def last_success():
        return cluster.state.summaries["default", "p"].last_success

    bad = await launch(3)
    assert "code 3" in await headlines(cluster, "p") and not last_success()
    good = await launch(0)
    outcomes = [outcome(cluster.state, stored(cluster, each)) for each in (bad, good)]
    assert outcomes == ["failed", "succeeded"]
    succeeded = last_success()
    assert 0 < await cluster.do(lambda tx: tx.now) - succeeded < 30 * SECOND

    await collect(cluster, hours_later=5)
    assert cluster.allocations(bad) and not stored(cluster, good)
    assert await headlines(cluster, "p") == ""
    await collect(cluster, hours_later=25)
    assert not stored(cluster, bad) and last_success() == succeeded


@scenario
async def test_a_service_keeps_its_latest_failure(cluster):
    again = 'reschedule {\ndelay = "5s"\ndelay_function = "constant"\nunlimited = true\n}'
    group = f'restart {{\nattempts = 0\nmode = "fail"\n}}\n{again}'
    await cluster.run("s", group=group, lasts=1, code=3)
    await asyncio.sleep(30)
    assert "code 3" in await headlines(cluster, "s")
    await cluster.run("s", group=group)
    await asyncio.sleep(60)
    assert await headlines(cluster, "s") == ""
    newest = max(cluster.allocations("s", "failed"), key=lambda each: each.create_index)
    await collect(cluster, hours_later=2)
    assert cluster.allocations("s", "failed") == [newest]
    await collect(cluster, hours_later=25)
    assert not cluster.allocations("s", "failed")
