"""However many rules a job has, its plan applies a bounded number between two yields."""

from itertools import pairwise
from unittest import mock

import pytest

from steppe.model.placement import Affinity, Constraint, Spread
from steppe.scheduler import constraints, spread
from steppe.server.workloads import jobs
from tests.scheduler.cluster import Cluster, group, job, machine

RULE = {"l_target": "${meta.rack}", "operand": "!=", "r_target": "x"}
BY_NODE = Spread(attribute="${node.unique.id}", weight=1)
BY_DATACENTER = Spread(attribute="${node.datacenter}", weight=1)
CASES = {  # past the limits, as in a job that an earlier release stored
    "affinities": (constraints, "compare", {"affinities": (Affinity(**RULE, weight=1),) * 1000}),
    "constraints": (constraints, "compare", {"constraints": (Constraint(**RULE),) * 2000}),
    "spreads": (spread._Block, "score", {"spreads": (BY_NODE, BY_DATACENTER) * 50}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_plan_yields_by_the_cost_of_its_rules(case):
    owner, name, rules = CASES[case]
    cluster = Cluster(*(machine(f"n{number}") for number in range(60)))
    evaluation = cluster.do(jobs.release, job(group(count=90, memory=10), **rules), "").evaluation
    real, applied = getattr(owner, name), 0

    def counted(*arguments):
        nonlocal applied
        applied += 1
        return real(*arguments)

    with mock.patch.object(owner, name, counted):
        totals = [0, *(applied for _ in cluster.plan_for(evaluation)), applied]
    assert applied > 60_000
    assert max(after - before for before, after in pairwise(totals)) < 30_000
