from collections import Counter

import pytest
from msgspec.structs import replace

from steppe.model.cluster import NodePool, NodePoolScheduling
from steppe.model.job import EphemeralDisk
from steppe.model.node import DriverInfo, Node, ReservedCpu, ReservedNetworks, ReservedResources
from steppe.model.placement import Affinity, Constraint, Spread, SpreadTarget
from steppe.model.task import Lifecycle
from steppe.scheduler.constraints import compare
from steppe.scheduler.recheck import fits
from steppe.scheduler.scoring import Scorer
from steppe.server.fleet import allocations, nodes
from steppe.server.workloads import jobs
from tests.scheduler.cluster import (
    DISTINCT_HOSTS,
    Cluster,
    finish,
    group,
    job,
    machine,
    network,
    task,
)

COMPARISONS = [  # left, operand, right, result; None is a missing property
    ("a", "=", "a", True),
    ("a", "==", "b", False),
    (None, "is", "a", False),
    ("a", "!=", "b", True),
    (None, "!=", "a", True),
    ("a", "not", "a", False),
    ("10", ">", "9", True),
    ("9.5", "<", "10", True),
    ("b", ">=", "ab", True),
    ("9007199254740993", "<=", "9007199254740992", False),
    (None, "<", "1", False),
    ("linux", "regexp", "in.x$", True),
    ("linux", "regexp", "(", False),
    ("1.10.0", "version", ">= 1.9, < 2", True),
    ("nonsense", "version", ">= 1", False),
    ("1.3.0-beta", "semver", ">= 1.3.0", False),
    ("a, b,c", "set_contains", "c,b", True),
    ("a,b", "set_contains_all", "a,z", False),
    ("a,b", "set_contains_any", "z, a", True),
    ("", "is_set", "", True),
    (None, "is_not_set", "", True),
]


@pytest.mark.parametrize(("left", "operand", "right", "result"), COMPARISONS)
def test_operators(left, operand, right, result):
    assert compare(left, operand, right) is result


def rule(target, value="", operand="="):
    return (Constraint(l_target=target, r_target=value, operand=operand),)


@pytest.fixture
def forest():
    return Cluster(
        machine("ash", datacenter="east", meta={"rack": "r1"}, attributes={"arch": "arm"}),
        machine("birch", datacenter="east", meta={"rack": "r2"}, node_class="spot"),
        machine("cedar", datacenter="west", meta={"rack": "r2"}),
        machine("gum", datacenter="west", node_pool="gpu"),
        machine("sick", drivers={"raw_exec": DriverInfo(detected=True)}),
    )


REACH = {  # the fields of a system job, and where it runs
    "healthy drivers in its pool": ({}, ["ash", "birch", "cedar"]),
    "another pool": ({"node_pool": "gpu"}, ["gum"]),
    "every pool": ({"node_pool": "all", "datacenters": ("west",)}, ["cedar", "gum"]),
    "a datacenter pattern": ({"datacenters": ("ea*",)}, ["ash", "birch"]),
    "an attribute": ({"constraints": rule("${attr.arch}", "arm")}, ["ash"]),
    "a class": ({"constraints": rule("${node.class}", "spot")}, ["birch"]),
    "a property on the right": ({"constraints": rule("r1", "${meta.rack}")}, ["ash"]),
    "an unknown property": ({"constraints": rule("${node.shoe}", "", "is_set")}, []),
    "one to a rack": (
        {"constraints": rule("${meta.rack}", "", "distinct_property")},
        ["ash", "birch"],
    ),
}


@pytest.mark.parametrize("case", REACH)
def test_which_nodes_are_feasible(forest, case):
    fields, expected = REACH[case]
    plan = forest.submit(job(group(), type="system", **fields))
    assert forest.nodes() == expected
    assert plan.queued == {"g": 0} and bool(plan.failed) == (not expected)


def test_a_failure_counts_each_obstacle_and_a_new_node_ends_it(forest):
    plan = forest.submit(job(group(count=2, memory=5000, constraints=rule("${meta.rack}", "r2"))))
    why = plan.failed["g"]
    assert (why.nodes_evaluated, why.nodes_filtered, why.nodes_exhausted) == (4, 2, 2)
    assert why.constraint_filtered == {"${meta.rack} = r2": 2}
    assert (why.dimension_exhausted, why.class_exhausted) == ({"memory": 2}, {"spot": 1})
    assert (why.coalesced_failures, plan.queued, plan.updates["g"].place) == (1, {"g": 2}, 2)
    assert '"memory" is exhausted on 2 nodes' in plan.waiting[0]
    forest.join(machine("oak", memory=10_000, meta={"rack": "r2"}))
    assert forest.nodes() == ["oak", "oak"]


def test_what_steppe_cannot_run_is_named_and_displaces_nothing():
    cluster = Cluster("n1")
    before = cluster.deploy(job(group()))
    plan = cluster.submit(job(group(tasks=(task(driver="abacus"),))))
    assert cluster.live() == before and plan.queued == {"g": 1}
    assert "abacus" in next(iter(plan.failed["g"].constraint_filtered))


def test_distinct_hosts_holds_across_groups_when_set_on_the_job(forest):
    plan = forest.submit(
        job(group("a", count=2), group("b", count=2), constraints=(DISTINCT_HOSTS,))
    )
    assert forest.nodes() == ["ash", "birch", "cedar"] and plan.queued == {"a": 0, "b": 1}
    assert plan.failed["b"].constraint_filtered["distinct_hosts"] == 3


def test_distinct_property_takes_a_limit_and_an_update_reuses_the_share(forest):
    racks = rule("${meta.rack}", "2", "distinct_property")
    plan = forest.submit(job(group(count=5, constraints=racks)))
    assert len(forest.live()) == 4 and forest.nodes().count("ash") == 2
    assert "distinct_property: ${meta.rack}=r1 used by 2 allocs" in plan.waiting[0]
    forest.submit(job(group(count=4, constraints=racks, release=1)))
    assert forest.versions() == [1] * 4


def test_a_system_job_takes_the_same_nodes_whichever_has_changed_last():
    cluster = Cluster(*(machine(name, meta={"rack": "r1"}) for name in ("n1", "n2")))
    racks = rule("${meta.rack}", "", "distinct_property")
    cluster.submit(job(group(constraints=racks), type="system", name="first"))
    for eligibility in ("ineligible", "eligible"):
        cluster.act(nodes.set_eligibility, "n1", eligibility)
    cluster.submit(job(group(constraints=racks), type="system"))
    assert cluster.nodes() == ["n1"]


def test_a_new_constraint_moves_only_the_copies_that_break_it():
    cluster = Cluster("n1")
    first, _ = cluster.deploy(job(group(count=2)))
    cluster.join("n2")
    cluster.submit(job(group(count=2, constraints=(DISTINCT_HOSTS,))))
    assert cluster.nodes() == ["n1", "n2"] and cluster.get(first).is_live


@pytest.mark.parametrize(("weight", "value", "node"), [(1, "r1", "ash"), (-100, "r2", "ash")])
def test_affinity(forest, weight, value, node):
    likes = Affinity(l_target="${meta.rack}", operand="=", r_target=value, weight=weight)
    forest.submit(job(group(constraints=rule("${node.unique.name}", "cedar")), name="ballast"))
    forest.submit(job(group(affinities=(likes,))))
    assert forest.nodes() == [node]


SPREADS = {  # count, targets, copies in the east and the west
    "even": (6, {}, (3, 3)),
    "by targets": (20, {"east": 20, "west": 80}, (4, 16)),
    "the remainder goes to the rest": (10, {"east": 70}, (7, 3)),
    "a target of nothing": (4, {"east": 0}, (0, 4)),
}


@pytest.mark.parametrize("case", SPREADS)
def test_spread(forest, case):
    count, percents, expected = SPREADS[case]
    targets = tuple(SpreadTarget(value=dc, percent=percent) for dc, percent in percents.items())
    spreads = (Spread(attribute="${node.datacenter}", spread_target=targets),)
    for release in (0, 1):  # an update keeps the shares
        forest.submit(job(group(count=count, memory=10, spreads=spreads, release=release)))
        shares = Counter(forest.machines[node].datacenter for node in forest.nodes())
        assert (shares["east"], shares["west"]) == expected


@pytest.mark.parametrize(
    ("of_cluster", "of_pool", "together"),
    [("binpack", "", True), ("spread", "", False), ("binpack", "spread", False)],
)
def test_the_algorithm_packs_or_spreads_jobs(of_cluster, of_pool, together):
    cluster = Cluster("n1", "n2")
    cluster.configure(scheduler_algorithm=of_cluster)
    settings = NodePoolScheduling(scheduler_algorithm=of_pool)
    pool = NodePool(name="default", scheduler_configuration=settings)
    cluster.do(lambda tx: tx.put(tx.state.node_pools, pool))
    (one,), (two,) = (cluster.deploy(job(group(), name=name)) for name in ("one", "two"))
    assert (one.node_id == two.node_id) is together


def test_copies_of_one_group_keep_apart():
    cluster = Cluster("n1", "n2", "n3")
    cluster.submit(job(group(count=3)))
    assert cluster.nodes() == ["n1", "n2", "n3"]


RESERVED = ReservedResources(
    cpu=ReservedCpu(cores=(0,)), networks=ReservedNetworks(reserved_host_ports="22,20001")
)
CAPACITY = {  # a group's fields; how many of five fit on one node; what runs out
    "cpu": ({"tasks": (task(cpu=1500),)}, 2, "cpu"),
    "memory": ({"memory": 1000}, 4, "memory"),
    "disk": ({"ephemeral_disk": EphemeralDisk(size_mb=60_000)}, 1, "disk"),
    "cores": ({"tasks": (task(cpu=0, cores=1),)}, 3, "cores"),
    "a static port": ({"networks": network(80)}, 1, "network: reserved port collision fixed=80"),
    "a reserved port": ({"networks": network(22)}, 0, "network: reserved port collision fixed=22"),
    "a shared port": (
        {"networks": network(80, ignore_collision=True), "memory": 1000},
        4,
        "memory",
    ),
    "dynamic ports": (
        {"networks": network(dynamic=2)},
        2,
        "network: dynamic port selection failed",
    ),
}


@pytest.mark.parametrize("case", CAPACITY)
def test_a_node_fills_up(case):
    fields, fitting, dimension = CAPACITY[case]
    cluster = Cluster(machine("n1", ports=(20000, 20005), reserved_resources=RESERVED))
    plan = cluster.submit(job(group(count=5, **fields)))
    assert len(cluster.live()) == fitting
    assert plan.failed["g"].dimension_exhausted == {dimension: 1}


def test_ports_take_the_address_of_their_host_network():
    cluster = Cluster("n1")
    public = group("public", networks=network(80, host_network="public", to=-1))
    private = group("private", networks=network(80, host_network="private"))
    plan = cluster.submit(job(group(networks=network(80)), public, private))
    ports = [each.allocated_resources.shared.ports[0] for each in cluster.live()]
    assert [(port.host_ip, port.to) for port in ports] == [("10.0.0.1", 0), ("192.0.2.1", 80)]
    assert 'missing host network "private"' in plan.waiting[0]


def test_tasks_that_never_overlap_share_their_resources():
    tasks = (
        task("init", memory_mb=900, lifecycle=Lifecycle(hook="prestart")),
        task("proxy", memory_mb=50, lifecycle=Lifecycle(hook="prestart", sidecar=True)),
        task("main", memory_mb=500, cpu=0, cores=2),
    )
    (held,) = (each.allocated_resources for each in Cluster("n1").deploy(job(group(tasks=tasks))))
    assert (held.peak_memory_mb, held.peak_cpu, held.cores) == (950, 2100, [0, 1])


@pytest.mark.parametrize(("enabled", "limit"), [(True, 9000), (False, 0)])
def test_memory_max_needs_oversubscription(enabled, limit):
    cluster = Cluster("n1")
    cluster.configure(memory_oversubscription_enabled=enabled)
    (copy,) = cluster.deploy(job(group(tasks=(task(memory_max_mb=9000),))))
    assert copy.allocated_resources.tasks["t"].memory.memory_max_mb == limit


@pytest.mark.parametrize(("sticky", "node"), [(True, "n2"), (False, "n1")])
def test_a_sticky_disk_keeps_a_replacement_on_its_node(sticky, node):
    cluster = Cluster("n2")
    (copy,) = cluster.deploy(job(group(ephemeral_disk=EphemeralDisk(sticky=sticky))))
    cluster.join(machine("n1", memory=1000))  # a tighter fit
    cluster.act(allocations.stop, copy.id)
    assert cluster.successor(copy).node_id == node


PREEMPTION = {  # enabled; the priorities of two jobs that fill a node; which go for one of 50
    "off by default": (False, (10, 10), []),
    "the least important goes": (True, (30, 20), [20]),
    "a gap of ten is enough": (True, (40, 90), [40]),
    "a gap of nine is not": (True, (41, 41), []),
}


@pytest.mark.parametrize("case", PREEMPTION)
def test_preemption(case):
    enabled, priorities, evicted = PREEMPTION[case]
    cluster = Cluster("n1")
    cluster.configure(preempt=enabled)
    for name, priority in zip("ab", priorities, strict=True):
        cluster.deploy(job(group(memory=2000), name=name, priority=priority))
    plan = cluster.submit(job(group(memory=1500)))
    victims = [each for each in cluster.state.allocations if each.desired_status == "evict"]
    assert [cluster.state.job_of(each).priority for each in victims] == evicted
    assert plan.updates["g"].preemptions == len(cluster.live()) == len(evicted)


def test_preemption_frees_a_port_on_the_cheapest_node_and_the_victim_returns():
    cluster = Cluster("n1", "n2")
    cluster.configure(preempt=True)
    cluster.deploy(job(group(networks=network(80)), name="dear", priority=30))
    (victim,) = cluster.deploy(job(group(networks=network(80)), name="cheap", priority=20))
    cluster.deploy(job(group(count=2), name="bystander", priority=10))
    (winner,) = cluster.deploy(job(group(networks=network(80))))
    assert winner.preempted_allocations == (victim.id,)
    assert cluster.get(victim).preempted_by_allocation == winner.id
    cluster.act(jobs.deregister, winner.job_key)
    assert cluster.successor(victim).is_live


SETBACKS = {
    "the node fills up": lambda cluster: cluster.deploy(job(group(memory=3900), name="other")),
    "its port is taken": lambda c: c.deploy(job(group(networks=network(80)), name="other")),
    "the node falls silent": lambda cluster: cluster.cut("n1"),
    "the node is purged": lambda cluster: cluster.act(nodes.purge, "n1"),
}


@pytest.mark.parametrize("case", SETBACKS)
def test_a_plan_no_longer_fits_when(case):
    cluster = Cluster("n1")
    registered = cluster.do(jobs.release, job(group(networks=network(80))), "job-register")
    plan = finish(cluster.plan_for(registered.evaluation))
    assert finish(fits(cluster.state, plan))
    cluster.do(jobs.deregister, registered.job.key)
    SETBACKS[case](cluster)
    assert not finish(fits(cluster.state, plan))


def test_a_long_plan_yields_and_scores_only_the_nodes_that_change(monkeypatch):
    cluster, template = Cluster("n"), machine("n")
    for number in range(999):
        fields = {"id": f"n{number}", "name": "n", "datacenter": f"dc{number % 5}"}
        node = Node(**fields, drivers=template.drivers, node_resources=template.node_resources)
        cluster.state.nodes.set(node.id, node)
    scored, node_score = [], Scorer.node_score
    monkeypatch.setattr(Scorer, "node_score", lambda *args: scored.append(1) or node_score(*args))
    spec = job(group(count=2000, spreads=(Spread(attribute="${node.datacenter}"),)))
    evaluation = cluster.do(jobs.release, replace(spec, type="batch"), "job-register").evaluation
    assert len(list(cluster.plan_for(evaluation))) == 10  # mostly to place, about 250 at a time
    assert 1000 < len(scored) <= 1000 + 2000
