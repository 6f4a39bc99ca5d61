"""Many nodes at once: shared transactions and the join limit. A node's fault stays its own."""

import asyncio
import contextlib
from asyncio import sleep
from unittest import mock

import pytest

from steppe.agent.join_limiter import JoinLimiter
from steppe.model.time import SECOND
from steppe.server.config import ServerConfig
from steppe.server.fleet import allocations, enrolment, liveness, nodes, report_queue
from tests.server.scenario import scenario

SYSTEM = 'type = "system"'


@scenario
async def test_nodes_that_fall_silent_together_cause_one_evaluation_of_a_job(cluster):
    await cluster.run("everywhere", group="count = 3\nconstraint {\ndistinct_hosts = true\n}")
    await sleep(5)
    hosts = {each.node_id for each in cluster.allocations("everywhere", "running")}
    await cluster.do(nodes.mark_silent, *hosts)
    causes = [each.triggered_by for each in cluster.state.evaluations]
    assert len(hosts) == 3 and causes.count("node-update") == 1


@scenario
async def test_a_removed_node_is_not_said_to_have_missed_its_heartbeats(cluster):
    await sleep(5)
    removed, lost = cluster.nodes[:2]
    removed_id, lost_id = removed.record.id, lost.record.id
    with mock.patch.object(liveness.log, "warning") as warning:
        removed.crash()
        lost.crash()
        await cluster.do(enrolment.revoke, removed_id)
        await sleep(60)
    warning.assert_called_once_with("node %s missed its heartbeats", lost_id)


@scenario
async def test_a_fault_in_giving_up_one_node_spares_the_server_and_is_tried_again(cluster):
    await cluster.run("everywhere", job=SYSTEM)
    await sleep(5)
    awkward, silenced = cluster.nodes[0], allocations.silenced

    def fail_for_one(state, allocation, now):
        assert allocation.node_name != awkward.name
        return silenced(state, allocation, now)

    for node in cluster.nodes:
        node.crash()
    with (
        mock.patch.object(allocations, "silenced", fail_for_one),
        mock.patch.object(liveness, "report_fault") as report_fault,
    ):
        await sleep(20)
    assert report_fault.called
    assert [node for node in cluster.nodes if node.record.status != "down"] == [awkward]
    await sleep(20)
    assert awkward.record.status == "down"


@scenario
async def test_reports_that_shared_a_failed_transaction_are_stored_all_the_same(cluster):
    await sleep(1)
    with (
        mock.patch.object(report_queue, "_record", side_effect=RuntimeError),
        mock.patch.object(report_queue, "report_fault") as report_fault,
    ):
        await cluster.run("everywhere", job=SYSTEM)
        await sleep(5)
    assert report_fault.called
    assert len(cluster.allocations("everywhere", "running")) == len(cluster.nodes)


@scenario
async def test_the_join_limiter_admits_a_few_at_a_time_and_the_slow_cannot_block_it(_):
    door, inside = JoinLimiter(), []

    async def enter():
        async with door.slot() as through:
            inside.append(through)
            await asyncio.Future()

    crowd = asyncio.gather(*(enter() for _ in range(1000)))
    await sleep(0.1)
    width = len(inside)
    assert 0 < width < 100
    inside[0]()
    inside[0]()
    await sleep(0.1)
    assert len(inside) == width + 1
    await sleep(1)
    assert len(inside) == 2 * width + 1
    crowd.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await crowd


@pytest.mark.parametrize(("size", "seconds"), [(1, 5), (1000, 5), (1500, 7.5), (10_000, 10)])
def test_a_large_fleet_beats_more_slowly_but_twice_within_its_deadline(size, seconds):
    fleet = liveness.Liveness(mock.Mock(), ServerConfig())
    for number in range(size):
        fleet.heard_from(str(number))
    assert fleet.heartbeat_interval() == seconds * SECOND
