"""Totals that were kept current through any changes equal those that are computed afresh."""

from random import Random

import pytest

from steppe.model.allocation import Allocation, AllocDeploymentStatus, DesiredTransition
from steppe.model.node import Node
from steppe.state.tables import State

KEY = "default", "web"


def some_allocation(number, rng):
    return Allocation(
        id=f"a{number}",
        namespace="default",
        name=f"web.g[{number % 4}]",
        job_id="web",
        task_group="g",
        node_id=f"n{number % 3}",
        job_modify_index=rng.choice([1, 2]),
        deployment_id="d",
        deployment_status=AllocDeploymentStatus(healthy=rng.choice([True, True, False, None])),
        desired_status=rng.choice(["run", "run", "run", "stop"]),
        client_status=rng.choice(["running", "running", "pending", "failed", "complete"]),
        desired_transition=DesiredTransition(migrate=rng.random() < 0.2),
    )


def answers(state):
    """Which of two steady allocations has the slot depends on their order, so it is left out."""
    slots = [
        (
            each.live,
            each.stopped,
            each.completed,
            {*each.others, *(e.id for g in each.steady.values() for e in g.by_slot.values())},
            {name: set(group.by_slot) for name, group in each.steady.items()},
        )
        for each in (state.classified_allocs[KEY], state.classified_system_allocs[KEY])
    ]
    counts, availability = state.deployment_counts[KEY]["d", "g"], state.availability[KEY]["g"]
    return slots, counts, availability, dict(state.draining_allocs[KEY, "g"])


@pytest.mark.parametrize("seed", range(5))
def test_totals_follow_changes(seed):
    state, rng = State(), Random(seed)
    for _ in range(150):
        for number in rng.sample(range(8), 2):
            record = some_allocation(number, rng) if rng.random() < 0.7 else None
            state.allocations.set(f"a{number}", record)
        node_id = f"n{rng.randrange(3)}"
        state.nodes.set(node_id, Node(id=node_id, name=node_id, drain=rng.random() < 0.5))
        fresh = State()
        fresh.nodes.set_all({each.id: each for each in state.nodes})
        fresh.allocations.set_all({each.id: each for each in state.allocations})
        assert answers(state) == answers(fresh)
        for steady in state.classified_allocs[KEY].steady.values():
            held = sorted(n for n, each in steady.by_slot.items() if each.job_modify_index == 1)
            assert list(steady.in_update_order(1)) == held


def test_totals_that_nobody_reads_follow_no_change():
    state = State()
    before = len(state.allocations.feeds)
    state.allocations.set("a0", some_allocation(0, Random(0)))
    assert state.availability[KEY]
    assert len(state.allocations.feeds) == before + 1
