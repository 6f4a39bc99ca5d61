"""What the server does as time passes, and across its own crashes."""

from asyncio import sleep
from unittest import mock

import pytest

from steppe.model.errors import Unavailable
from steppe.protocol.session import AllocReport
from steppe.server import events
from steppe.server.fleet import allocations, nodes
from steppe.server.scheduling import deployments, evaluator
from steppe.server.workloads import jobs
from tests.server.scenario import scenario
from tests.simulation.hosts import NodeHost
from tests.simulation.network import DOWN, UP

EVERY_MINUTE = 'type = "batch"\nperiodic {\ncrons = ["* * * * *"]\nprohibit_overlap = %s\n}'
ROLLING = """count = 3
update {
  min_healthy_time  = "5s"
  healthy_deadline  = "20s"
  progress_deadline = "30s"
}"""


def children(cluster, name):
    return list(cluster.state.children_of_job["default", name])


@scenario
async def test_a_periodic_job_launches_once_for_each_time_across_crashes(cluster):
    await cluster.run("tick", job=EVERY_MINUTE % "false", lasts=1)
    for _ in range(6):
        await sleep(30)
        await cluster.restart_server()
    await sleep(5)
    assert [child.status for child in children(cluster, "tick")] == ["dead"] * 3


@scenario
async def test_times_missed_while_the_server_was_down_make_one_launch(cluster):
    await cluster.run("tick", job=EVERY_MINUTE % "false", lasts=1)
    await cluster.restart_server(after=310)
    await sleep(10)
    assert len(children(cluster, "tick")) == 1


@scenario
async def test_prohibit_overlap_skips_a_launch(cluster):
    await cluster.run("slow", job=EVERY_MINUTE % "true", lasts=90)
    await sleep(190)
    assert len(children(cluster, "slow")) == 2


@scenario
async def test_a_rollout_carries_on_after_an_outage_longer_than_its_deadline(cluster):
    await cluster.run("web", group=ROLLING)
    await sleep(10)
    await cluster.run("web", group=ROLLING, cpu=20)
    await sleep(2)
    await cluster.restart_server(after=300)
    await sleep(30)
    assert cluster.deployment("web").status == "successful"
    assert [each.job_version for each in cluster.allocations("web", "running")] == [1, 1, 1]


@scenario
async def test_deadlines_stand_still_while_a_deployment_is_paused(cluster):
    crashing = ROLLING + '\nrestart {\nmode = "delay"\nattempts = 1\ndelay = "1s"\n}'
    await cluster.run("web", group=crashing, lasts=1, code=1)
    await sleep(5)
    await cluster.do(deployments.pause, cluster.deployment("web").id, True)
    await sleep(300)
    assert [each.healthy for each in cluster.allocations("web")] == [None] * 3
    await cluster.do(deployments.pause, cluster.deployment("web").id, False)
    await sleep(20)
    assert cluster.deployment("web").status == "running"
    await sleep(10)
    assert cluster.deployment("web").status_description == "Failed due to progress deadline"


@scenario
async def test_a_job_whose_evaluation_fails_holds_up_no_other_and_is_tried_again(cluster):
    schedule = evaluator.schedule

    def faulty(state, job, *rest):
        assert job.id != "cursed", "a fault in the scheduler"
        return (yield from schedule(state, job, *rest))

    with (
        mock.patch.object(evaluator, "schedule", faulty),
        mock.patch.object(evaluator, "report_fault"),
    ):
        cursed = (await cluster.run("cursed")).evaluation
        await cluster.run("sound")
        await sleep(5)
    assert "a fault in the scheduler" in cluster.state.evaluations[cursed.id].status_description
    assert cluster.allocations("sound", "running") and not cluster.allocations("cursed")
    await sleep(60)
    assert cluster.allocations("cursed", "running")


@scenario
async def test_long_plans_that_compete_for_room_overcommit_no_node(cluster):
    cluster.nodes.append(NodeHost(cluster.world, "large", 6000))
    cluster.nodes[-1].start()
    await sleep(1)
    for node in cluster.nodes:  # so that they need not run it all
        node.link.cuts = (UP, DOWN)
    for name in ("first", "second"):
        await cluster.run(name, group="count = 1000\nephemeral_disk {\nsize = 101\n}")
    await sleep(1)
    room = sum(node.size for node in cluster.nodes) // 10
    assert len(cluster.state.allocations) == room < 2000
    assert len(cluster.state.blocked_evaluations["default", "second"]) == 1


@scenario
async def test_no_report_brings_an_ended_allocation_back(cluster):
    await cluster.run("once", job='type = "batch"', lasts=2)
    await sleep(5)
    (done,) = cluster.allocations("once", "complete")
    for sequence in (0, done.report_sequence, done.report_sequence + 1):
        report = AllocReport(id=done.id, sequence=sequence, client_status="running")
        await cluster.do(allocations.take_reports, done.node_id, [report])
    assert [each.client_status for each in cluster.allocations("once")] == ["complete"]


@scenario
async def test_a_forgotten_node_rejoins_and_stops_what_is_no_longer_wanted(cluster):
    await cluster.run("web")
    await sleep(5)
    (host,) = (node for node in cluster.nodes if node.driver.running())
    host.crash()
    await cluster.do(nodes.purge, host.record.id)
    await cluster.do(jobs.deregister, ("default", "web"), purge=True)
    await sleep(10)
    await cluster.server.collect_garbage()
    assert host.driver.running() and not cluster.allocations("web")
    host.start()
    await sleep(10)
    assert host.record.status == "ready" and not host.driver.running()


@scenario
async def test_collection_takes_what_has_ended_and_never_reruns_finished_work(cluster):
    await cluster.run("service")
    await cluster.run("finished", job='type = "batch"', lasts=1)
    await cluster.run("partly", job='type = "batch"', group="count = 9", cpu=1900, lasts=100)
    await sleep(110)
    await cluster.server.collect_garbage()
    assert sorted(job.id for job in cluster.state.jobs) == ["partly", "service"]
    await sleep(500)
    assert len(cluster.allocations("partly")) == len(cluster.allocations("partly", "complete")) == 9


@scenario
async def test_events_replay_from_an_index_and_a_reader_that_falls_behind_is_told(cluster):
    index = (await cluster.run("web")).job.modify_index
    buffer = cluster.server.server.events
    found_at = await anext(reader := buffer.follow(index))
    [(told, _)] = buffer.slices(found_at)
    assert (found_at, [each.type for each in told]) == (
        index,
        ["JobRegistered", "EvaluationUpdated"],
    )
    with mock.patch.multiple(events, CHANGES_KEPT=1, COMMITS_KEPT=1):
        await sleep(15)
    with pytest.raises(Unavailable, match="fell behind"):
        await anext(reader)
