"""Seeded histories. `Cluster` checks each plan; these tests check where a history ends."""

from random import Random
from unittest import mock

import pytest
from msgspec.structs import replace

from steppe.model.errors import Conflict
from steppe.model.placement import Constraint, Spread
from steppe.model.policies import DisconnectStrategy, UpdateStrategy
from steppe.model.time import HOUR, SECOND
from steppe.scheduler.ranking import Ranking
from steppe.server import garbage
from steppe.server.fleet import allocations, drains, nodes
from steppe.server.scheduling import deployments
from steppe.server.workloads import jobs
from tests.scheduler.cluster import (
    DISTINCT_HOSTS,
    KEY,
    Cluster,
    changes_nothing,
    group,
    job,
    machine,
    network,
)

NODES = ["n1", "n2", "n3", "n4"]
TWO_TO_A_RACK = Constraint(l_target="${meta.rack}", operand="distinct_property", r_target="2")
STRATEGIES = ["best_score", "keep_original", "keep_replacement", "longest_running"]


def any_group(rng, name, kind):
    per_node = kind.startswith("sys")
    patient = DisconnectStrategy(
        lost_after=rng.choice([20 * SECOND, HOUR]),
        reconcile=rng.choice(STRATEGIES),
        replace=rng.random() < 0.8,
    )
    fenced = DisconnectStrategy(stop_on_client_after=10 * SECOND)
    update = UpdateStrategy(
        max_parallel=rng.randint(0, 2), canary=rng.choice([0, 0, 50 if per_node else 2])
    )
    return group(
        name,
        count=1 if per_node else rng.randint(0, 3),
        release=rng.randint(0, 1),
        memory=rng.choice([300, 300, 1800]),
        disconnect=rng.choice([None, patient, patient, patient, fenced]),
        update=None if kind.endswith("batch") else update,
        networks=rng.choice([(), (), network(dynamic=2), network(static=80)]),
        constraints=rng.choice([(), (), (DISTINCT_HOSTS,), (TWO_TO_A_RACK,)]),
        spreads=rng.choice([(), (Spread(attribute="${meta.rack}"),)]),
    )


class History:
    def __init__(self, seed, kind=None):
        self.rng = Random(seed)
        kinds = ["service"] * 4 + ["batch", "system", "system", "sysbatch"]
        self.kind = kind or self.rng.choice(kinds)
        machines = [machine(name, meta={"rack": str(n % 2)}) for n, name in enumerate(NODES)]
        self.cluster = Cluster(*machines, seed=seed)
        self.cluster.configure(preempt=True)
        self.submit()
        steps = [self.submit, self.end_one, self.operate, self.disturb, self.crowd, self.collect]
        steps += [self.toggle_node, self.cluster.start, self.pass_time] * 3
        for _ in range(40):
            self.rng.choice(steps)()

    def submit(self):
        groups = [any_group(self.rng, name, self.kind) for name in "ab"[: self.rng.randint(1, 2)]]
        self.cluster.submit(job(*groups, type=self.kind))

    def end_one(self):
        if live := self.cluster.live():
            self.cluster.report(self.rng.choice(live), self.rng.choice(["failed", "complete"]))

    def operate(self):
        deployment = self.cluster.deployment
        turns = [(deployments.promote,)] * 3 + [(deployments.fail,), (deployments.pause, True)]
        turn, *arguments = self.rng.choice(turns)
        if deployment:
            try:
                self.cluster.act(turn, deployment.id, *arguments)
            except Conflict:
                self.cluster.start()

    def disturb(self):
        cluster, roll = self.cluster, self.rng.random()
        if roll < 0.4:
            cluster.drain(self.rng.choice(NODES), self.rng.choice([-1, HOUR]))
        elif roll < 0.8 and cluster.live():
            cluster.act(allocations.stop, self.rng.choice(cluster.live()).id)
        elif KEY in cluster.state.jobs:
            cluster.act(jobs.deregister, KEY, purge=roll > 0.9)

    def crowd(self):
        big = group(count=self.rng.randint(0, 3), memory=3000)
        self.cluster.submit(job(big, name="rival", priority=self.rng.choice([10, 90])))

    def collect(self):
        self.cluster.act(garbage._collect_records, KEY, *[self.cluster.now] * 3)

    def pass_time(self):
        self.cluster.wait(self.rng.choice([1, 6, 30]))

    def toggle_node(self):
        cluster, node = self.cluster, self.rng.choice(NODES)
        if cluster.state.nodes[node].status == "ready":
            cluster.cut(node)
            return
        on_node = cluster.state.allocations_on_node[node]
        silent = [each for each in on_node if each.is_live and each.id in cluster.unseen]
        alive = [each for each in silent if cluster.unseen[each.id].client_status == "running"]
        cluster.join(node)
        for returned in alive if not self.kind.startswith("sys") else ():
            slot = returned.name, returned.is_canary
            assert sum((each.name, each.is_canary) == slot for each in cluster.live()) <= 1

    def calm(self):
        cluster = self.cluster
        cluster.submit(job(group(count=0), name="rival"))
        for node in NODES:
            cluster.join(node)
            cluster.act(drains.set_drain, node, None, mark_eligible=True)
        self.rest()

    def rest(self):
        for _ in range(3):
            self.cluster.wait(100)
            while self.cluster.start():
                pass


@pytest.mark.parametrize("seed", range(120))
def test_any_history_ends_with_exactly_the_wanted_copies(seed):
    history = History(seed)
    history.calm()
    cluster, per_node = history.cluster, history.kind.startswith("sys")
    spec = cluster.state.jobs.get(KEY)
    if history.kind == "service" and spec and not spec.stop and not cluster.waiting():
        regular = sorted(each.name for each in cluster.live() if not each.is_canary)
        assert regular == [f"web.{g.name}[{n}]" for g in spec.task_groups for n in range(g.count)]
        assert set(cluster.versions()) <= {spec.version}

    # A new version lifts whatever held the last one back.
    last = replace(any_group(history.rng, "a", history.kind), networks=(), constraints=())
    last = replace(last, update=last.update and replace(last.update, canary=0))
    cluster.submit(job(last, type=history.kind))
    history.rest()

    version = cluster.state.jobs[KEY].version
    assert cluster.versions() == [version] * (len(NODES) if per_node else last.count)
    assert not cluster.deployment or not cluster.deployment.is_active
    assert changes_nothing(cluster.evaluate())


@pytest.mark.parametrize("seed", range(20))
def test_a_system_job_misses_no_change_between_two_of_its_plans(seed):
    history = History(seed, "system")
    cluster, rng = history.cluster, history.rng

    def set_eligibility():
        cluster.do(nodes.set_eligibility, rng.choice(NODES), rng.choice(["eligible", "ineligible"]))

    steps = [history.toggle_node, set_eligibility, cluster.start] * 2 + [history.end_one]
    history.calm()
    cluster.deploy(job(any_group(rng, "a", "system"), type="system"))
    for _ in range(20):
        with mock.patch.object(cluster, "converge"):
            for step in rng.choices(steps, k=4):
                step()
        cluster.evaluate()  # which compares its plan with that of a full pass
    history.calm()
    cluster.deploy(job(group(release=2), type="system"))
    assert cluster.nodes() == NODES


@pytest.mark.parametrize("seed", range(3))
def test_one_seed_gives_one_history(seed):
    assert History(seed).cluster.all() == History(seed).cluster.all()


@pytest.mark.parametrize("seed", range(20))
def test_the_ranking_agrees_with_scoring_every_node(seed):
    rng, own, shared = Random(seed), {}, {(zone,): 0 for zone in "xyz"}
    zones = {f"n{number}": rng.choice(list(shared)) for number in range(12)}
    ranking = Ranking(shared.get)
    for _ in range(200):
        node = rng.choice(list(zones))
        match rng.choice(["put", "put", "drop", "fall", "rise"]):
            case "put":
                own[node] = rng.randint(0, 5)
                ranking.put(node, zones[node], own[node])
            case "drop":
                own.pop(node, None)
                ranking.drop(node)
            case "fall":
                shared[zones[node]] -= 1
            case "rise":
                shared[zones[node]] += 1
                ranking.reconsider(zones[node])
        scores = {each: score + shared[zones[each]] for each, score in own.items()}
        assert scores.get(ranking.best()) == max(scores.values(), default=None)
