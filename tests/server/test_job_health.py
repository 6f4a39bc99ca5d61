"""A job's health through its life, and that the cached one is always the one derived afresh."""

import asyncio

from msgspec.structs import replace

from steppe.model.node import DrainSpec
from steppe.model.time import SECOND
from steppe.server.fleet import drains, node_health, stranded
from steppe.server.scheduling import deployments
from steppe.server.scheduling.health import assess
from steppe.server.scheduling.health_cache import HealthCache
from steppe.server.scheduling.symptoms import Now
from steppe.server.workloads import dispatch, jobs
from steppe.state.steps import run_at_once
from tests.server.scenario import scenario

NO_RESTART = 'restart {\nattempts = 0\nmode = "fail"\n}\n'
ONCE = NO_RESTART + "reschedule {\nattempts = 0\nunlimited = false\n}\n"
BATCH = 'type = "batch"\n'


class Observer:
    """Lets time pass, and at each second compares every job's cached health with a fresh one."""

    def __init__(self, cluster):
        self.store = cluster.server.server.store
        self.cache = HealthCache(self.store)

    async def after(self, seconds, name):
        for _ in range(seconds):
            await asyncio.sleep(1)
            found = {job.id: self._checked(job) for job in self.store.state.jobs}
        return found[name]

    async def sees(self, seconds, name, health, cause=""):
        found = await self.after(seconds, name)
        assert found.health == health and cause in found.cause, found
        assert bool(cause) == bool(found.cause), found
        return found

    def _checked(self, job):
        now = self.store.clock()
        kept = self.cache.cached(job.key, now) or run_at_once(self.cache.derive(job))
        fresh = run_at_once(assess(self.store.state, job, Now(now)))
        assert replace(kept, modify_index=0) == replace(fresh, modify_index=0)
        return kept


@scenario
async def test_a_service_through_a_canary_a_pause_and_a_rollback(cluster):
    observer = Observer(cluster)
    update = 'update {\ncanary = 1\nauto_revert = true\nprogress_deadline = "2m"\n'
    group = f'count = 2\n{ONCE}{update}healthy_deadline = "1m"\n}}'
    await cluster.run("s", group=group)
    await observer.sees(3, "s", "waiting", "Version 0 is rolling out")
    assert (await observer.sees(30, "s", "healthy")).ready == 2

    await cluster.run("s", group=group, cpu=11)
    assert (await observer.sees(30, "s", "needs-you", "wait to be promoted")).ready == 2
    await cluster.do(deployments.pause, cluster.deployment("s").id, True)
    await observer.sees(1, "s", "needs-you", "is paused")

    await cluster.run("s", group=group, lasts=1, code=7)
    await observer.sees(20, "s", "degraded", "exited with code 7")
    rolled_back = await observer.sees(
        180, "s", "needs-you", "Version 2 was rolled back to version 0"
    )
    assert "code 7" in rolled_back.cause and rolled_back.ready == 2

    await cluster.run("s", group="count = 0")
    await observer.sees(10, "s", "idle", "scaled to zero")
    await cluster.do(jobs.deregister, ("default", "s"))
    await observer.sees(1, "s", "stopped")


@scenario
async def test_a_crash_is_told_until_it_is_long_past(cluster):
    observer = Observer(cluster)
    await cluster.run("loop", lasts=1, code=42, group='restart {\ndelay = "1m"\nattempts = 5\n}')
    found = await observer.sees(10, "loop", "failing", "exited with code 42")
    assert (found.wanted, found.ready, found.failed) == (1, 0, 1)

    await cluster.run("once", job=BATCH, lasts=900, code=1, group='restart {\ndelay = "1s"\n}')
    await cluster.do(jobs.deregister, ("default", "loop"), purge=True)
    await observer.sees(5, "once", "healthy")
    await asyncio.sleep(890)
    await observer.sees(20, "once", "degraded", "failed and was restarted")
    index = cluster.state.allocations.index
    await asyncio.sleep(570)
    await observer.sees(30, "once", "healthy")
    assert cluster.state.allocations.index == index  # so time alone changed it


@scenario
async def test_a_parent_follows_its_latest_run_and_a_run_outlives_its_parent(cluster):
    observer = Observer(cluster)

    async def launch(**options):
        await cluster.run("p", job=BATCH + "parameterized {}", group=ONCE, **options)
        child, _ = await cluster.do(dispatch.dispatch, ("default", "p"))
        return child.id

    await cluster.run("p", job=BATCH + "parameterized {}")
    await observer.sees(1, "p", "idle", "No run")
    bad = await launch(lasts=1, code=3)
    assert "code 3" in (await observer.sees(10, "p", "failing", bad)).cause
    good = await launch(lasts=1)
    await observer.sees(10, "p", "healthy")
    await observer.sees(1, bad, "failing", "code 3")
    assert (await observer.sees(1, good, "finished")).complete == 1

    huge = await launch(cpu=100_000)
    await observer.sees(5, huge, "waiting", '"cpu" is exhausted')
    await observer.sees(1, "p", "waiting", "is waiting for a node")
    await cluster.do(jobs.deregister, ("default", "p"))
    await observer.sees(1, "p", "stopped", "has 1 unfinished run")
    assert not (await observer.after(1, huge)).orphaned
    await cluster.do(jobs.deregister, ("default", "p"), purge=True)
    assert (await observer.after(1, huge)).orphaned


@scenario
async def test_a_workflow_is_well_while_a_step_works_and_waits_for_another_job(cluster):
    observer = Observer(cluster)
    await cluster.run("first", job=BATCH, lasts=20)
    await cluster.run("second", job=BATCH + 'depends_on {\njob = "first"\n}', lasts=1)
    await observer.sees(5, "second", "waiting", 'job "first"')
    await observer.sees(30, "second", "finished")


@scenario
async def test_a_drain_with_nowhere_to_go_is_foreseen_and_then_reported(cluster):
    observer, state = Observer(cluster), cluster.state
    await cluster.run("system", job='type = "system"')
    await cluster.run("large", group=f"count = {len(cluster.nodes)}", cpu=1800)
    await cluster.run("small")
    await observer.sees(30, "large", "healthy")
    assert (await observer.sees(1, "system", "healthy")).wanted == len(cluster.nodes)
    node_id = cluster.allocations("small")[0].node_id
    assert node_health.assess(state, state.nodes[node_id]).health == "full"
    (foreseen,) = run_at_once(stranded.at_risk(state, node_id))
    assert (foreseen.job_id, foreseen.copies) == ("large", 1)
    assert stranded.unplaced(state, node_id) == []

    await cluster.do(drains.set_drain, node_id, DrainSpec(deadline=-SECOND))
    await observer.sees(60, "large", "degraded", "1 allocation cannot be placed")
    await observer.sees(1, "small", "healthy")
    assert (await observer.sees(1, "system", "healthy")).wanted == len(cluster.nodes) - 1
    assert stranded.unplaced(state, node_id) == [foreseen]
    for node in cluster.nodes:
        node.crash()
    await observer.sees(120, "small", "failing", "was lost with node")
    assert {node_health.assess(state, each).health for each in state.nodes} == {"down"}
    for node in cluster.nodes:
        node.start()
