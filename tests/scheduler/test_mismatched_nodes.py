"""Changes that touch no node, which a system job's remembered comparison must still notice."""

from steppe.model.placement import Constraint
from steppe.model.policies import UpdateStrategy
from steppe.scheduler.feasibility import feasibility_of
from steppe.scheduler.mismatched_nodes import mismatched_nodes
from steppe.server.fleet import nodes
from steppe.state.classified_allocs import SteadyAllocs
from tests.scheduler.cluster import KEY, Cluster, finish, group, job, machine


def test_a_looser_constraint_lets_in_a_node_that_has_no_room():
    cluster = Cluster(machine("a"), machine("b"), machine("small", memory=100))
    only_large = Constraint(l_target="${node.unique.name}", operand="!=", r_target="small")
    cluster.deploy(job(group(constraints=(only_large,)), type="system"))
    assert cluster.evaluate().queued == {"g": 0}

    cluster.deploy(job(group(), type="system"))

    assert cluster.evaluate().queued == {"g": 1}


def test_an_allocation_becomes_steady_on_a_node_that_takes_no_work():
    cluster = Cluster(machine("n"))
    cluster.submit(job(group(update=UpdateStrategy()), type="system"))
    cluster.act(nodes.set_eligibility, "n", "ineligible")
    state, spec, steady = cluster.state, cluster.state.jobs[KEY], SteadyAllocs()
    feasibility = feasibility_of(spec, spec.task_groups[0])
    asked = state, spec, feasibility, finish(feasibility.candidates(state)), steady
    assert mismatched_nodes(*asked, unsettled={"n"}) == set()

    steady.add("n", cluster.live()[0])

    assert mismatched_nodes(*asked, unsettled=set()) == {"n"}
