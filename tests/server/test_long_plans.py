"""Plans too long for one turn of the event loop, on a real store."""

import asyncio
import contextlib
from functools import partial

import pytest

from steppe.model.policies import UpdateStrategy
from steppe.protocol.session import Hello
from steppe.scheduler.plan_builder import PlanBuilder
from steppe.server.fleet import nodes
from steppe.server.scheduling import plans
from steppe.server.scheduling.evaluator import Evaluator
from steppe.server.scheduling.preview import dry_run
from steppe.server.workloads import jobs
from steppe.state.sqlite import SqliteJournal
from tests.scheduler.cluster import DISTINCT_HOSTS, KEY, Cluster, group, job, machine
from tests.server.submitting import VAST, outcome, submit
from tests.state.stores import running

COUNT = 1200


@pytest.fixture
def opened(tmp_path):
    @contextlib.asynccontextmanager
    async def leading():
        async with running(SqliteJournal(tmp_path / "steppe.db")) as store:
            for number in range(5):
                hello = Hello(
                    node=machine(f"n{number}", **VAST), secret="s", region="global", reports=()
                )
                await store.transact(partial(nodes.join, hello=hello))
            evaluator = asyncio.create_task(Evaluator(store).run())
            yield store
            assert not evaluator.done()
            evaluator.cancel()

    return leading


async def test_a_reader_sees_all_of_a_long_plan_or_none(opened):
    async with opened() as store:
        state, seen = store.state, set()
        evaluation_id = await submit(store, job(group(count=COUNT)))
        while state.evaluations[evaluation_id].is_open:
            await asyncio.sleep(0)
            on_nodes = sum(state.usage[node.id].allocations for node in state.nodes)
            starting = state.summaries[KEY].summary["g"].starting
            counts = len(state.allocations), len(state.allocations_of_job[KEY]), on_nodes, starting
            seen.add((state.jobs[KEY].status, *counts))
        assert seen == {("pending", 0, 0, 0, 0), ("running", *[COUNT] * 4)}
    async with opened() as store:
        assert len({id(each.allocated_resources) for each in store.state.allocations}) == 1
        stop = await store.transact(partial(jobs.deregister, key=KEY))
        await outcome(store, stop.evaluation.id)
        assert store.state.jobs[KEY].status == "dead"
        assert not any(each.is_wanted for each in store.state.allocations)


async def test_a_long_plan_is_made_again_if_its_node_is_lost_meanwhile(opened):
    async with opened() as store:
        evaluation_id = await submit(store, job(group(count=COUNT)))
        await store.transact_background(lambda _: None)  # after the evaluator's first look
        await store.transact(lambda tx: nodes.mark_silent(tx, "n0"))
        await outcome(store, evaluation_id)
        await store.wait_for(
            [store.state.evaluations], lambda: not store.state.pending_evaluations[KEY]
        )
        live = [each.node_id for each in store.state.allocations if each.is_live]
        assert len(live) == COUNT
        assert "n0" not in live


async def test_a_preview_starts_again_if_a_node_is_purged_under_it(opened, monkeypatch):
    """With `distinct_hosts`, a rollout looks up the node of each new copy that it had gathered."""
    async with opened() as store:
        rules = {"constraints": (DISTINCT_HOSTS,), "update": UpdateStrategy(max_parallel=1)}
        for release in (0, 1):
            spec = job(group(count=3, release=release, **rules))
            await outcome(store, await submit(store, spec))
        (new,) = (each for each in store.state.allocations if each.job_version == 1)
        purge, gather = [partial(nodes.purge, node_id=new.node_id)], PlanBuilder.gather

        def gather_and_linger(draft):
            yield from gather(draft)
            if purge:
                purged = store.transact(purge.pop())
                while not purged.done():
                    yield

        monkeypatch.setattr(PlanBuilder, "gather", gather_and_linger)
        plan = await dry_run(store, store.state.jobs[KEY])
        assert new.node_id not in store.state.nodes
        assert plan.queued == {"g": 0}


async def test_a_fault_in_a_long_commit_fails_only_its_evaluation(opened, monkeypatch):
    conclude = plans.conclude

    def faulty(tx, evaluation, plan):
        conclude(tx, evaluation, plan)
        if evaluation.job_key == KEY:
            raise ZeroDivisionError

    monkeypatch.setattr(plans, "conclude", faulty)
    async with opened() as store:
        failed = await outcome(store, await submit(store, job(group(count=COUNT))))
        assert (failed.status, len(store.state.allocations)) == ("failed", 0)
        assert "ZeroDivisionError" in failed.status_description
        other = await outcome(store, await submit(store, job(group(count=COUNT), name="other")))
        assert (other.status, len(store.state.allocations)) == ("complete", COUNT)


def test_a_step_of_a_large_job_looks_at_few_of_its_allocations(monkeypatch):
    def version(release):
        update = UpdateStrategy(max_parallel=2)
        return job(group(count=300, release=release, memory=1, update=update))

    cluster = Cluster(machine("n", **VAST))
    monkeypatch.setattr(Cluster, "_check_shortcuts", lambda *_: None)
    cluster.deploy(version(0))
    seen, gather = [], PlanBuilder.gather
    monkeypatch.setattr(PlanBuilder, "gather", lambda it: seen.append(len(it.stored)) or gather(it))

    cluster.report(cluster.live()[7], "complete")
    cluster.submit(version(1))
    assert sorted(each.job_version for each in cluster.live()) == [0] * 298 + [1] * 2
    assert "keeps 298 allocations" in cluster.plans[KEY].waiting[0]
    assert max(seen) < 10
