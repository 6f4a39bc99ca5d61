"""Placement within a quota."""

import pytest

from steppe.model.cluster import Namespace, SchedulerConfiguration
from steppe.model.policies import UpdateStrategy
from steppe.model.quota import PoolLimit, Quota, QuotaLimit, RegionLimit
from steppe.scheduler.quota import within_quota
from steppe.server import bootstrap, namespaces, quotas
from steppe.server.workloads import jobs
from steppe.state.consumption import QuotaCharge
from tests.scheduler.cluster import KEY, Cluster, finish, group, job, task


def limit(cluster, region="global", **amounts):
    limits = (QuotaLimit(region=region, region_limit=RegionLimit(**amounts)),)
    cluster.act(quotas.put, Quota(name="team", limits=limits, region="global"))


def limited(*machines, **amounts):
    cluster = Cluster(*machines or ("a",))
    cluster.do(
        bootstrap.create_defaults, SchedulerConfiguration(memory_oversubscription_enabled=True)
    )
    limit(cluster, **amounts)
    for name in ("default", "other"):
        cluster.do(namespaces.put, Namespace(name=name, quota="team"))
    return cluster


def pool(name, **amounts):
    return {"node_pools": (PoolLimit(node_pool=name, **amounts),)}


CASES = {  # the limits, what each of three copies asks for, how many run, and why no more
    "zero is no limit": ({}, {}, 3, ""),
    "cpu": ({"cpu": 250}, {"cpu": 100}, 2, "cpu exhausted (300 needed > 250 limit)"),
    "to the last MiB": ({"memory_mb": 900}, {"memory_mb": 300}, 3, ""),
    "memory": ({"memory_mb": 899}, {"memory_mb": 300}, 2, "memory exhausted (900 needed > 899"),
    "cores": ({"cores": 1}, {"cores": 1}, 1, "cores exhausted (2 needed > 1 limit)"),
    "cores count as cpu": ({"cpu": 1500}, {"cores": 1}, 1, "cpu exhausted (2000 needed"),
    "no cores": ({"cores": -1}, {"cores": 1}, 0, "cores exhausted (1 needed > 0 limit)"),
    "no cores, none asked": ({"cores": -1}, {}, 3, ""),
    "memory_max": ({"memory_max_mb": 999}, {"memory_max_mb": 500}, 1, "memory_max exhausted"),
    "memory counts as its own max": ({"memory_max_mb": 600}, {}, 2, "memory_max exhausted"),
    "no memory_max, none asked": ({"memory_max_mb": -1}, {}, 3, ""),
    "unbounded memory_max": ({"memory_max_mb": 9999}, {"memory_max_mb": -1}, 0, "memory_max"),
    "its pool": (pool("default", cpu=100), {"cpu": 100}, 1, "cpu exhausted in node pool default"),
    "another pool": (pool("gpu", cpu=100), {"cpu": 100}, 3, ""),
    "another region": ({"region": "mars", "cpu": 1}, {}, 3, ""),
    "too large for any node too": ({"cpu": 100}, {"cpu": 9000}, 0, "cpu exhausted (9000 needed"),
}


@pytest.mark.parametrize("case", CASES)
def test_limits(case):
    amounts, asked, count, reason = CASES[case]
    cluster = limited(**amounts)
    plan = cluster.submit(job(group(count=3, tasks=(task(**asked),))))
    assert (len(cluster.live()), plan.held_by_quota) == (count, "team" if reason else "")
    assert f'held by quota "team": {reason}' in cluster.waiting() if reason else not plan.waiting


def test_namespaces_share_a_quota_and_what_one_frees_goes_to_another():
    cluster = limited(memory_mb=600)
    cluster.deploy(job(group(count=2), namespace="other"))
    cluster.submit(job(group()))
    (blocked,) = cluster.state.blocked_evaluations[KEY]
    assert (blocked.quota_limit_reached, cluster.live()) == ("team", [])
    cluster.submit(job(group(count=1), namespace="other"))
    assert len(cluster.live()) == 1
    assert cluster.state.consumption.charge("team") == QuotaCharge(cpu=200, memory_mb=600)


@pytest.mark.parametrize("kind", ["service", "system"])
@pytest.mark.parametrize("later_limit", [600, 300])
def test_a_rolling_update_goes_through_at_a_limit_and_above_one(kind, later_limit):
    def version(release):
        count, update = 2 if kind == "service" else 1, UpdateStrategy(max_parallel=1)
        return job(group(count=count, release=release, update=update), type=kind)

    cluster = limited("a", "b", memory_mb=600)
    cluster.deploy(version(0))
    limit(cluster, memory_mb=later_limit)
    cluster.deploy(version(1))
    assert cluster.versions() == [1, 1]


def test_a_version_that_does_not_fit_leaves_the_old_one_running():
    cluster = limited(memory_mb=600)
    cluster.deploy(job(group(count=2)))
    cluster.deploy(job(group(count=2, memory=400)))
    assert cluster.versions() == [0, 0]
    assert 'quota "team" has no room for the new version' in cluster.waiting()
    limit(cluster, memory_mb=800)
    while cluster.start():
        pass
    assert cluster.versions() == [1, 1]


def test_a_plan_is_checked_again_after_another_job_has_taken_the_room():
    cluster = limited(memory_mb=300)
    _, evaluation = cluster.do(jobs.release, job(group()), "job-register")
    plan = finish(cluster.plan_for(evaluation))
    assert within_quota(cluster.state, "default", plan)
    cluster.do(lambda tx: tx.delete(tx.state.evaluations, evaluation.id))
    cluster.submit(job(group(), namespace="other"))
    assert not within_quota(cluster.state, "default", plan)
