"""The order in which waiting batch work starts, and what it costs."""

from asyncio import sleep
from unittest import mock

import pytest
from msgspec.structs import replace

from steppe.model.cluster import Namespace
from steppe.model.errors import Unavailable
from steppe.model.time import SECOND
from steppe.scheduler import schedule
from steppe.server import namespaces
from steppe.server.fleet import nodes
from steppe.server.scheduling import evaluator, queue, queue_listing
from steppe.server.scheduling.stalls import Stall
from steppe.server.workloads import admission, dispatch, jobs
from steppe.state.steps import run_at_once
from tests.server.batch_work import keep_nodes, live, service, started, step, submit
from tests.server.scenario import scenario
from tests.simulation.virtual_time import clock

WORK = "default", "work"


def listed(cluster):
    return [each.id for each in run_at_once(queue_listing.in_order(cluster.state, clock()))]


@scenario
async def test_namespaces_take_turns_and_the_one_that_has_used_less_goes_first(cluster):
    await keep_nodes(cluster, 1)
    await cluster.do(namespaces.put, Namespace(name="other"))
    await submit(cluster, "plug", step(memory=1500, lasts=3))
    for name in "a1", "a2", "a3", "b1", "b2", "b3":
        space = "default" if name < "b" else "other"
        await submit(cluster, name, step(memory=2000, lasts=10), Namespace=space)
    await cluster.restart_server()
    expected = ["b1", "a1", "b2", "a2", "b3", "a3"]
    assert listed(cluster) == expected
    await sleep(90)
    assert started(cluster) == ["plug", *expected]


@scenario
async def test_small_work_fills_a_gap_but_does_not_delay_the_job_ahead(cluster):
    await keep_nodes(cluster, 1)
    await submit(cluster, "plug", step(memory=1000, lasts=20))
    await submit(cluster, "big", step(memory=1800))
    await submit(cluster, "medium", step(memory=900, lasts=0))
    await submit(cluster, "small", step(memory=200, lasts=0))
    await sleep(40)
    assert started(cluster) == ["plug", "small", "big", "medium"]


@scenario
async def test_a_reservation_widens_when_the_work_on_its_node_does_not_end(cluster):
    await keep_nodes(cluster, 2)
    await submit(cluster, "endless", step(memory=1100, lasts=0))
    await submit(cluster, "work", step(memory=950, lasts=20), ParameterizedJob={})
    for _ in range(2):
        await cluster.do(dispatch.dispatch, WORK)
        await sleep(9)
    await submit(cluster, "big", step(memory=1800))
    for _ in range(60):
        await cluster.do(dispatch.dispatch, WORK)
    await sleep(420)
    assert "big" in started(cluster) and listed(cluster)


@scenario
async def test_two_dispatches_that_draw_the_same_id_both_run(cluster):
    await submit(cluster, "work", step(), ParameterizedJob={})

    def twice(tx):
        with mock.patch.object(dispatch, "new_id", side_effect=["a" * 8, "a" * 8, "b" * 8]):
            return [dispatch.dispatch(tx, WORK, payload=each).job for each in (b"1", b"2")]

    children = await cluster.do(twice)
    await sleep(30)
    assert [cluster.state.jobs[each.key].payload for each in children] == [b"1", b"2"]
    assert sorted(started(cluster)) == [each.id for each in children]


@scenario
async def test_what_can_never_fit_reserves_nothing(cluster):
    await keep_nodes(cluster, 1)
    await submit(cluster, "db", service(), kind="service")
    await submit(cluster, "huge", step(memory=2000))
    await submit(cluster, "gang", step(memory=1500, Count=2), Gang=True)
    await submit(cluster, "next", step(memory=1500))
    assert live(cluster, "next") and listed(cluster) == ["huge", "gang"]


@scenario
async def test_work_starts_once_the_job_that_reserved_its_room_is_stopped(cluster):
    await keep_nodes(cluster, 1)
    await submit(cluster, "plug", step(memory=1000, lasts=0))
    await submit(cluster, "big", step(memory=1800))
    await submit(cluster, "medium", step(memory=900))
    assert not live(cluster, "medium")
    await cluster.do(jobs.deregister, ("default", "big"))
    await sleep(1)
    assert live(cluster, "medium")


@scenario
async def test_a_job_behind_many_that_do_not_fit_is_reached(cluster):
    await keep_nodes(cluster, 1)
    await submit(cluster, "plug", step(memory=2000, lasts=10))
    with mock.patch.object(queue, "DEPTH", 5):
        for number in range(10):
            await submit(cluster, f"huge{number}", step(memory=3000 + number))
        await submit(cluster, "last", step())
        await sleep(15)
    assert started(cluster) == ["plug", "last"]


@pytest.mark.parametrize("spread", [0, 1], ids=["equal jobs", "different jobs"])
def test_a_completion_looks_at_no_more_jobs_behind_a_longer_queue(spread, monkeypatch):
    monkeypatch.setattr(queue, "DEPTH", 10)
    monkeypatch.setattr(queue, "_SWEEP_PAUSE_PER_LANE", SECOND // 10)
    monkeypatch.setattr(evaluator, "schedule", plans := mock.Mock(wraps=evaluator.schedule))
    checks, looks = mock.Mock(wraps=Stall.holds), []
    monkeypatch.setattr(Stall, "holds", lambda *arguments: checks(*arguments))

    async def script(cluster):
        await keep_nodes(cluster, 1)
        for first, last in (0, 20), (20, 80):
            for number in range(first, last):
                await submit(cluster, f"job{number}", step(memory=1500 + number * spread, lasts=0))
            await sleep(30)
            plans.reset_mock(), checks.reset_mock()
            (process,) = (each for node in cluster.nodes for each in node.driver.running())
            process.end(0)
            await sleep(1)
            looks.append((plans.call_count, checks.call_count))
        assert started(cluster) == ["job0", "job1", "job2"]

    scenario(script)()
    assert sum(looks[1]) <= sum(looks[0]) < 30


def test_a_completion_plans_only_the_blocked_service_that_it_makes_room_for(monkeypatch):
    monkeypatch.setattr(evaluator, "schedule", plans := mock.Mock(wraps=evaluator.schedule))

    def planned():
        return {job.id for (_, job, *_), _ in plans.call_args_list if job.type == "service"}

    async def script(cluster):
        await keep_nodes(cluster, 1)
        await submit(cluster, "small", step(memory=200, lasts=15))
        await submit(cluster, "large", step(memory=1500, lasts=25))
        for number in range(30):
            await submit(cluster, f"web{number}", step(memory=1600, lasts=0), kind="service")
        await sleep(5)
        plans.reset_mock()
        await sleep(10)
        assert not planned()
        await sleep(10)
        assert started(cluster) == ["small", "large", "web0"]
        assert planned() == {"web0"}

    scenario(script)()


@scenario
async def test_max_concurrent_counts_a_child_between_its_steps_and_follows_its_parent(cluster):
    steps = step("a"), step("b", "a")
    await submit(cluster, "work", *steps, ParameterizedJob={"MaxConcurrent": 1})
    ids = [(await cluster.do(dispatch.dispatch, WORK)).job.id for _ in range(4)]
    await sleep(12)
    assert started(cluster) == [ids[0], ids[0], ids[1]] and listed(cluster)[:2] == ids[2:]
    await submit(cluster, "work", *steps, ParameterizedJob={"MaxConcurrent": 2})
    assert live(cluster, ids[2]) and not live(cluster, ids[3])


@scenario
async def test_a_full_queue_refuses_more(cluster):
    await submit(cluster, "work", step(memory=9000), ParameterizedJob={})
    with mock.patch.object(admission, "MAX_QUEUED", 2):
        for _ in range(2):
            await cluster.do(dispatch.dispatch, WORK)
            await sleep(1)
        with pytest.raises(Unavailable, match="the queue is full"):
            await cluster.do(dispatch.dispatch, WORK)
    assert len(listed(cluster)) == 2


@scenario
async def test_two_gangs_run_one_after_the_other(cluster):
    await keep_nodes(cluster, 2)
    await submit(cluster, "plug", step(memory=2000))
    for name in "one", "two":
        await submit(cluster, name, step("a", memory=1500), step("b", memory=1500), Gang=True)
    assert listed(cluster) == ["one", "two"] and not live(cluster, "one")
    await sleep(30)
    assert started(cluster) == ["plug", "one", "one", "two", "two"]


@scenario
async def test_a_gang_is_preempted_whole_and_comes_back_whole(cluster):
    def preempt(tx):
        settings = tx.state.scheduler_configuration
        allowed = replace(settings.preemption_config, batch_scheduler_enabled=True)
        tx.put(tx.state.settings, replace(settings, preemption_config=allowed))

    await keep_nodes(cluster, 2)
    await cluster.do(preempt)
    await submit(cluster, "gang", step(memory=1500, lasts=0, Count=2), Gang=True)
    await submit(cluster, "urgent", step(memory=1500), Priority=90)
    assert live(cluster, "urgent") and not live(cluster, "gang")
    await sleep(15)
    assert len(live(cluster, "gang")) == 2


@scenario
async def test_a_gang_that_cannot_replace_a_lost_copy_gives_back_the_rest(cluster):
    await keep_nodes(cluster, 2)
    await submit(cluster, "gang", step(memory=1500, lasts=0, Count=2), Gang=True)
    await sleep(2)
    (node := next(each for each in cluster.nodes if each.driver.running())).power_off()
    await sleep(30)
    assert not live(cluster, "gang") and listed(cluster) == ["gang"]
    node.start()
    await sleep(10)
    assert len(live(cluster, "gang")) == 2


def test_siblings_that_follow_each_other_land_where_bin_packing_puts_them():
    def homes(place_like):
        found = []

        async def script(cluster):
            await keep_nodes(cluster, 0)
            await submit(cluster, "work", step(memory=450, lasts=0), ParameterizedJob={})
            for _ in range(7):
                await cluster.do(dispatch.dispatch, WORK)
            await cluster.do(_open_all_nodes)
            await sleep(1)
            found.extend(each.node_name for each in cluster.state.allocations)

        with mock.patch.object(schedule, "place_like", place_like):
            scenario(script)()
        return found

    counted = mock.Mock(wraps=schedule.place_like)
    quick = homes(counted)
    assert quick == homes(lambda *_: None) and len(quick) == 7 and counted.called


def _open_all_nodes(tx):
    for node in list(tx.state.nodes):
        nodes.set_eligibility(tx, node.id, "eligible")
