"""Disconnected nodes: the manual's table "When a node stops answering", row by row."""

import pytest

from steppe.model.placement import Affinity
from steppe.model.policies import DisconnectStrategy, UpdateStrategy
from steppe.model.time import HOUR, SECOND
from steppe.server.fleet import allocations
from steppe.server.workloads import jobs
from tests.scheduler.cluster import KEY, NEVER, Cluster, group, job


def patient(reconcile="best_score", lost_after=HOUR, replace=True, **fields):
    strategy = DisconnectStrategy(lost_after=lost_after, reconcile=reconcile, replace=replace)
    return group(disconnect=strategy, **fields)


def partitioned(spec, spares=("n2",)):
    """The job's one copy is on n1, which has been silent for the reschedule delay."""
    cluster = Cluster("n1")
    (original,) = cluster.deploy(spec)
    for name in spares:
        cluster.join(name)
    cluster.cut("n1")
    cluster.wait(5)
    cluster.start()
    return cluster, original


def ids(copies):
    return [each.id for each in copies]


def test_with_no_disconnect_block_a_lost_copy_is_replaced_whatever_the_policy():
    cluster, original = partitioned(job(group(reschedule_policy=NEVER)))
    cluster.join("n1")
    (replacement,) = cluster.live()
    assert (replacement.node_id, replacement.previous_allocation) == ("n2", original.id)


def test_an_unknown_copy_is_replaced_after_the_reschedule_delay():
    cluster = Cluster("n1", "n2")
    (original,) = cluster.deploy(job(patient()))
    cluster.cut("n1")
    cluster.wait(4)
    assert cluster.nodes() == ["n1"] and "is to be replaced at" in cluster.waiting()
    cluster.wait(1)
    assert cluster.nodes() == ["n1", "n2"] and cluster.successor(original).name == original.name


NO_REPLACEMENT = {
    "replace = false": job(patient(replace=False)),
    "allows no more attempts": job(patient(reschedule_policy=NEVER)),
    "waits for node n1": job(patient(), type="system"),
}


@pytest.mark.parametrize("why", NO_REPLACEMENT)
def test_no_replacement(why):
    cluster, original = partitioned(NO_REPLACEMENT[why])
    assert not cluster.get(original).next_allocation and why in cluster.waiting()
    cluster.join("n1")
    assert ids(each for each in cluster.all() if each.node_id == "n1") == [original.id]
    assert cluster.get(original).is_live and "kept as the only copy" in cluster.story(original)


@pytest.mark.parametrize(("lost_after", "node"), [(HOUR, "n2"), (0, "n1")])
def test_replace_false_lasts_until_lost_after(lost_after, node):
    cluster, _ = partitioned(job(patient(replace=False, lost_after=lost_after)))
    cluster.wait(3600)
    assert cluster.nodes() == [node]


def test_an_operator_can_give_up_on_an_unknown_copy():
    cluster, original = partitioned(job(patient(replace=False, lost_after=0)))
    cluster.act(allocations.stop, original.id)
    cluster.join("n1")
    assert cluster.nodes() == ["n2"]


def test_after_lost_after_the_original_is_out_for_good():
    cluster, _ = partitioned(job(patient("keep_original")))
    cluster.wait(3600)
    cluster.join("n1")
    assert cluster.nodes() == ["n2"] and len(cluster.all()) == 2


STRATEGIES = [  # reconcile, the node with an affinity, the survivor's node, the reason
    ("best_score", "nowhere", "n1", "scores no lower"),
    ("best_score", "n2", "n2", "has the higher placement score"),
    ("keep_original", "n2", "n1", "is the older copy"),
    ("keep_replacement", "n1", "n2", "is the newer copy"),
    ("longest_running", "n2", "n1", "has run for longer"),
]


@pytest.mark.parametrize(("strategy", "liked", "survivor", "reason"), STRATEGIES)
def test_reconcile_chooses_between_equals(strategy, liked, survivor, reason):
    likes = Affinity(l_target="${node.unique.name}", operand="=", r_target=liked)
    cluster, _ = partitioned(job(patient(strategy, affinities=(likes,))))
    cluster.join("n1")
    assert cluster.nodes() == [survivor] and len(cluster.all()) == 2
    assert all(reason in cluster.story(each) for each in cluster.all())


TROUBLES = {
    "is silent": lambda cluster, copy: cluster.cut(copy.node_id),
    "has failed": lambda cluster, copy: cluster.report(copy, "failed"),
    "was drained": lambda cluster, copy: cluster.drain(copy.node_id),
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_the_original_beats_a_replacement_in_trouble_whatever_reconcile_says(trouble):
    cluster, original = partitioned(job(patient("keep_replacement")))
    TROUBLES[trouble](cluster, cluster.successor(original))
    cluster.join("n1")
    cluster.wait(60)
    assert ids(each for each in cluster.all() if each.is_wanted) == [original.id]


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("strategy", ["keep_original", "keep_replacement"])
def test_the_whole_chain_is_settled_in_one_pass(trouble, strategy):
    cluster, original = partitioned(job(patient(strategy)), spares=("n2", "n3"))
    first = cluster.successor(original)
    TROUBLES[trouble](cluster, first)
    cluster.wait(5)
    cluster.start()
    survivor = original if strategy == "keep_original" else cluster.successor(first)
    for node in ("n1", first.node_id):
        cluster.join(node)
        assert ids(each for each in cluster.all() if each.is_wanted) == [survivor.id]
    assert len(cluster.all()) == 3


def test_a_running_copy_beats_a_pending_one():
    cluster, original = partitioned(job(patient("keep_replacement")), spares=())
    cluster.join("n2")
    assert cluster.successor(original).client_status == "pending"
    cluster.join("n1")
    assert ids(cluster.live()) == [original.id]


def test_a_copy_on_a_draining_node_loses_to_one_that_can_stay():
    cluster, _ = partitioned(job(patient("keep_original")))
    cluster.drain("n1", deadline=HOUR)
    cluster.join("n1")
    assert cluster.nodes() == ["n2"] and len(cluster.all()) == 2


def test_an_update_during_the_partition_beats_keep_original():
    cluster, original = partitioned(job(patient("keep_original", update=UpdateStrategy())))
    cluster.deploy(job(patient("keep_original", update=UpdateStrategy(), release=1)))
    cluster.join("n1")
    assert cluster.versions() == [1] and "outdated" in cluster.story(original)


def test_an_outdated_survivor_is_then_rolled_over():
    cluster, _ = partitioned(job(patient(update=UpdateStrategy())), spares=())
    cluster.submit(job(patient(update=UpdateStrategy(), release=1)))
    cluster.join("n1")
    cluster.start()
    assert cluster.versions() == [1] and cluster.deployment.status == "successful"


def test_a_canary_is_no_rival_of_the_copy_that_it_runs_beside():
    careful = {"update": UpdateStrategy(canary=1), "replace": False}
    cluster, _ = partitioned(job(patient(**careful)))
    cluster.deploy(job(patient(**careful, release=1)))
    cluster.join("n1")
    assert cluster.versions() == [0, 1]


@pytest.mark.parametrize(("spares", "copies"), [(("n2",), ["n2"]), ((), ["n1"])])
def test_an_original_that_died_unseen_displaces_nothing(spares, copies):
    cluster, original = partitioned(job(patient("keep_original")), spares)
    cluster.report(original, "failed")
    cluster.join("n1")
    cluster.wait(5)
    assert cluster.nodes() == copies and len(cluster.all()) == 2


def test_a_survivor_that_fails_later_is_rescheduled():
    cluster, original = partitioned(job(patient("keep_original")))
    cluster.join("n1")
    cluster.report(original, "failed")
    assert not cluster.live()
    cluster.wait(5)
    assert ids(cluster.live()) == [cluster.successor(original).id]


def test_a_job_stopped_during_the_partition_stays_stopped():
    cluster, _ = partitioned(job(patient("keep_original")))
    cluster.act(jobs.deregister, KEY)
    cluster.join("n1")
    assert not cluster.live()


@pytest.mark.parametrize("confirmed", [False, True])
def test_a_fenced_copy_is_replaced_once_it_must_have_stopped(confirmed):
    fenced = group(disconnect=DisconnectStrategy(stop_on_client_after=15 * SECOND))
    cluster, original = partitioned(job(fenced))
    cluster.wait(14)  # a second short of the setting and the kill timeout
    assert not cluster.live() and "stop_on_client_after" in cluster.waiting()
    if confirmed:
        cluster.report(original, "lost")
        cluster.join("n1")
    else:
        cluster.wait(1)
    assert len(cluster.live()) == 1
