"""A quick set of simulated histories, and proof that the simulator can fail."""

from unittest import mock

import pytest

from steppe.scheduler import gangs, gates, schedule
from steppe.scheduler.empty_slots import EmptySlotFiller
from steppe.server.scheduling.queue import QueueRunner
from steppe.server.storage import claims
from tests.simulation.invariants import workflows
from tests.simulation.planted import CAUGHT_BY
from tests.simulation.storage import ONE_WRITER, StorageHistory
from tests.simulation.workflows import WorkflowHistory
from tests.simulation.world import FEATURES, World


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_histories_break_no_rule(first):
    for seed in range(first, first + 20):
        world = World(seed).play()
        assert not world.broken_rule, world.report()


@pytest.mark.parametrize("seed", [3586, 5739])
def test_a_copy_that_dies_unjudged_in_a_failed_deployment_is_replaced(seed):
    world = World(seed, features=()).play()
    assert not world.broken_rule, world.report()
    assert not any("by force" in line for line in world.history)


FOUND_FAULTS = {
    164: "two services that look each other up do not restart each other for ever",
    1678: "a restore does not repeat the poststop task of a collected allocation",
    1726: "an empty server does not command a node that has lost its store",
    1860: "a restart that a template is owed outlasts the node's store",
    2212: "batch work that a lost state had stopped is not complete",
    3182: "an allocation that reached its poststop task stays over without the node's store",
}


@pytest.mark.parametrize("seed", FOUND_FAULTS, ids=FOUND_FAULTS.values())
def test_a_history_that_once_broke_a_rule(seed):
    assert not World(seed).play().broken_rule


def test_a_seed_replays_the_same_history():
    assert World(3, FEATURES).play().history == World(3, FEATURES).play().history


# Where the search begins, to save time. A change to the code may move the seed that catches one.
FIRST_SEEDS = {
    "lost_exit_code_taken_for_a_failure": 28,
    "unknown_outcome_rescheduled": 28,
    "survivor_chosen_before_the_node_has_reported": 58,
    "reply_sent_before_its_commit": 7,
    "checks_ignored_in_a_rollout": 10,
    "change_mode_ignored": 18,
}


@pytest.mark.parametrize("plant", CAUGHT_BY, ids=lambda plant: plant.__name__)
def test_a_planted_bug_is_caught(plant):
    with plant():
        worlds = (World(seed).play() for seed in range(FIRST_SEEDS.get(plant.__name__, 0), 400))
        caught = next((each for each in worlds if each.broken_rule == CAUGHT_BY[plant]), None)
    assert caught
    assert f"Seed {caught.seed} broke the rule" in caught.report()
    assert not World(caught.seed).play().broken_rule


def test_histories_with_a_csi_volume_break_no_rule():
    for seed in range(20):
        world = StorageHistory(seed).play()
        assert not world.broken_rule, world.report()


def test_a_claim_dropped_for_a_node_that_may_still_write_is_caught():
    with mock.patch.object(claims, "_fenced_at", lambda *_: 0):
        rules = (StorageHistory(seed).play().broken_rule for seed in range(1, 100, 2))
        assert ONE_WRITER in rules


def test_the_queue_keeps_its_order_after_writes_have_failed():
    assert not WorkflowHistory(6266).play().broken_rule


def test_histories_of_batch_work_break_no_rule():
    for seed in range(25):
        world = WorkflowHistory(seed).play()
        assert not world.broken_rule, world.report()


WORKFLOW_BUGS = {
    workflows.STEP_ORDER: (gates, "_after", lambda *_: gates._OPEN),
    workflows.STEP_ONCE: (EmptySlotFiller, "_batch_is_done", lambda *_: False),
    workflows.QUEUE_ORDER: (QueueRunner, "turn_of", lambda *_: schedule.FIRST),
    workflows.GANG: (gangs, "is_partial", lambda _: False),
    workflows.CONCURRENCY: (schedule, "awaits_sibling", lambda *_: False),
}


@pytest.mark.parametrize("rule", WORKFLOW_BUGS)
def test_a_planted_bug_in_batch_work_is_caught(rule):
    with mock.patch.object(*WORKFLOW_BUGS[rule]):
        assert rule in (WorkflowHistory(seed).play().broken_rule for seed in range(100))
