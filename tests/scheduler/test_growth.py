"""One step for a large job does as much work as one for a small job. Work is counted in calls."""

import sys
from unittest import mock

import pytest

from steppe.model.node import DrainSpec
from steppe.model.placement import Spread
from steppe.model.policies import MigrateStrategy, UpdateStrategy
from steppe.server import evaluations
from steppe.server.fleet import drains, nodes
from tests.scheduler.cluster import (
    DISTINCT_HOSTS,
    KEY,
    Cluster,
    changes_nothing,
    finish,
    group,
    job,
    machine,
)

PACE = {"update": UpdateStrategy(max_parallel=2), "migrate": MigrateStrategy(max_parallel=2)}
KINDS = {  # the job's fields, and the group's
    "service": ({}, {}),
    "spread": ({}, {"spreads": (Spread(attribute="${meta.rack}"),)}),
    "distinct hosts": ({}, {"constraints": (DISTINCT_HOSTS,)}),
    "system": ({"type": "system"}, {"count": 1}),
}


def calls_in(work):
    count = 0

    def note(_frame, event, _argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


def spec(kind, size, release=0):
    of_job, of_group = KINDS[kind]
    return job(group(release=release, **{"count": size} | PACE | of_group), **of_job)


def deployed(kind, size):
    cluster = Cluster()
    with mock.patch.object(cluster, "converge"):
        for number in range(size):
            cluster.join(machine(f"n{number:03}", meta={"rack": f"r{number % 4}"}))
    cluster.deploy(spec(kind, size))
    return cluster


def next_plan(cluster):
    """The calls of a plan, once the indexes and caches that it reads are current."""
    evaluation = cluster.do(evaluations.request, KEY, "node-update")
    plan = finish(cluster.plan_for(evaluation))
    return calls_in(lambda: finish(cluster.plan_for(evaluation))), plan


def assert_level(cost_at):
    assert cost_at(120) < 1.1 * cost_at(20)


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_of_a_rollout(kind):
    def cost_at(size):
        cluster = deployed(kind, size)
        cluster.submit(spec(kind, size, release=1))
        with mock.patch.object(cluster, "converge"):
            cluster.start()
        calls, plan = next_plan(cluster)
        assert len(plan.placed) == 2
        return calls

    assert_level(cost_at)


def test_a_system_job_on_a_new_node():
    def cost_at(size):
        cluster = deployed("system", size)
        with mock.patch.object(cluster, "converge"):
            cluster.join("new")
        calls, plan = next_plan(cluster)
        assert [each.node_id for each in plan.placed] == ["new"]
        return calls

    assert_level(cost_at)


def test_a_system_job_on_nodes_that_take_no_new_work():
    def cost_at(size):
        cluster = deployed("system", size)
        for node_id in cluster.nodes()[5:]:
            cluster.do(nodes.set_eligibility, node_id, "ineligible")
        calls, plan = next_plan(cluster)
        assert changes_nothing(plan) and len(cluster.live()) == size
        return calls

    assert_level(cost_at)


def test_a_step_of_a_drain():
    def cost_at(size):
        cluster = deployed("service", size)
        for node_id in cluster.nodes()[: size // 2]:
            cluster.do(drains.set_drain, node_id, DrainSpec())
        assert cluster.state.draining_allocs[KEY, "g"] and cluster.state.availability[KEY]["g"]
        calls = calls_in(lambda: cluster.do(drains.converge, (KEY, "g")))
        assert sum(each.desired_transition.migrate for each in cluster.live()) == 2
        return calls

    assert_level(cost_at)


@pytest.mark.parametrize("kind", ["service", "system"])
def test_copies_that_were_stopped_for_good(kind):
    def cost_at(size):
        cluster = deployed(kind, size)
        if kind == "system":
            with mock.patch.object(cluster, "converge"):
                for node_id in cluster.nodes()[5:]:
                    cluster.do(drains.set_drain, node_id, DrainSpec())
                    cluster.do(drains.converge, node_id)
            cluster.converge()
        else:
            cluster.deploy(spec(kind, 5))
        assert len(cluster.live()) == 5
        return next_plan(cluster)[0]

    assert_level(cost_at)


def test_a_completion_in_a_batch_job_that_has_room_for_few_of_its_copies():
    def cost_at(size):
        cluster = Cluster(machine("n", memory=1000))
        cluster.submit(job(group(count=size), type="batch"))
        for _ in range(size // 2):
            cluster.report(cluster.live()[0], "complete")
        with mock.patch.object(cluster, "converge"):
            cluster.report(cluster.live()[0], "complete")
        calls, plan = next_plan(cluster)
        assert [each.index for each in plan.placed] == [size // 2 + 3]
        left = size // 2 - 4
        assert (plan.queued["g"], plan.failed["g"].coalesced_failures) == (left, left - 1)
        return calls

    assert_level(cost_at)
