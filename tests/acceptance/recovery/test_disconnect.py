"""Partitions: what becomes of an allocation when its node falls silent, and when it returns."""

import signal

import pytest

from tests.acceptance.harness import holds, pids, wait_for
from tests.acceptance.partitions import NEVER, Cluster, crash, disconnect, job, prefer, with_pids


@pytest.fixture
def cluster(lab):
    return Cluster(lab)


def test_without_a_disconnect_block_the_allocation_is_lost_and_replaced(cluster):
    original = cluster.deploy(job(reschedule=NEVER))  # a lost node is no failure of the task
    cluster.add("n2")
    cluster.cut(cluster.n1, original, "lost")
    assert cluster.node_status(cluster.n1) == "down"
    assert cluster.get(original)["DesiredStatus"] == "stop"
    replacement = cluster.successor(original)
    assert (replacement["NodeName"], replacement["Name"]) == ("n2", original["Name"])

    cluster.heal(cluster.n1)
    cluster.settles_on(replacement)


def test_an_unknown_allocation_is_replaced_and_takes_over_again_on_reconnect(cluster):
    original = cluster.deploy(job('disconnect {\n lost_after = "1h"\n}'))
    cluster.add("n2")
    cluster.cut(cluster.n1, original)
    replacement = cluster.successor(original)
    assert cluster.node_status(cluster.n1) == "disconnected"
    assert (cluster.status(original), cluster.get(original)["DesiredStatus"]) == ("unknown", "run")
    assert (replacement["NodeName"], replacement["Name"]) == ("n2", original["Name"])
    assert cluster.get(replacement)["PreviousAllocation"] == original["ID"]

    cluster.heal(cluster.n1)
    cluster.settles_on(original)
    assert cluster.get(replacement)["DesiredStatus"] == "stop"
    assert cluster.count() == 2


@pytest.mark.parametrize(
    "strategy, better_node, winner",
    [
        ("best_score", "n2", "n2"),
        ("keep_original", "n2", "n1"),
        ("keep_replacement", "n1", "n2"),
        ("longest_running", "n2", "n1"),
    ],
)
def test_reconcile_chooses_the_survivor(cluster, strategy, better_node, winner):
    original = cluster.deploy(job(disconnect(reconcile=strategy), prefer(better_node)))
    cluster.add("n2")
    cluster.cut(cluster.n1, original)
    replacement = cluster.successor(original)

    cluster.heal(cluster.n1)
    cluster.settles_on({"n1": original, "n2": replacement}[winner])
    assert cluster.count() == 2


@pytest.mark.parametrize(
    "hcl",
    [job(disconnect(replace="false")), job(disconnect(), reschedule=NEVER)],
    ids=["replace_false", "rescheduling_off"],
)
def test_a_job_can_forbid_the_replacement(cluster, hcl):
    original = cluster.deploy(hcl)
    cluster.add("n2")
    cluster.cut(cluster.n1, original)
    cluster.evaluate()
    holds(lambda: cluster.count() == 1, "the absence of a replacement", 8)  # past the 5 s delay

    cluster.heal(cluster.n1)
    cluster.settles_on(original)
    assert cluster.count() == 1


def test_after_lost_after_the_original_is_lost_for_good(cluster):
    original = cluster.deploy(job(disconnect("10s", "keep_original")))
    cluster.add("n2")
    cluster.cut(cluster.n1, original)
    replacement = cluster.successor(original)
    wait_for(lambda: cluster.status(original) == "lost", "expiry")
    wait_for(lambda: cluster.node_status(cluster.n1) == "down", "down node")

    cluster.heal(cluster.n1)
    cluster.settles_on(replacement)
    assert cluster.count() == 2


def test_a_node_that_hears_no_server_obeys_stop_on_client_after(cluster):
    fenced = cluster.deploy(job('disconnect {\n stop_on_client_after = "6s"\n}'))
    cluster.server.submit(job().replace('job "web"', 'job "other"'))
    (other,) = cluster.server.running("other")
    holds(lambda: pids(fenced), "the task, while the server answers", 7)

    cluster.server.freeze()
    wait_for(lambda: not pids(fenced), "end of the fenced task")
    assert pids(other)

    cluster.n1.freeze()  # so that the server, too, sees a partition
    cluster.server.thaw()
    wait_for(lambda: cluster.node_status(cluster.n1) == "down", "down node")
    cluster.heal(cluster.n1)
    cluster.settles_on(cluster.successor(fenced))


@pytest.mark.beyond("Nomad leaves the allocation complete and never starts another")
def test_a_fenced_service_returns_although_the_server_never_missed_the_node(lab):
    cluster = Cluster(lab, 'min_heartbeat_ttl = "1s"\n heartbeat_grace = "5m"')
    fenced = cluster.deploy(job('disconnect {\n stop_on_client_after = "6s"\n}'))
    cluster.server.freeze()
    wait_for(lambda: not pids(fenced), "end of the fenced task")

    cluster.server.thaw()
    wait_for(lambda: any(map(pids, cluster.server.allocs("web"))), "return of the service", 25)


def test_the_replacement_waits_until_stop_on_client_after_has_passed(cluster):
    original = cluster.deploy(job('disconnect {\n stop_on_client_after = "15s"\n}'))
    cluster.add("n2")
    cluster.cut(cluster.n1, original, "lost")
    holds(lambda: cluster.count() == 1, "the wait for n1 to stop its copy", 7)
    assert cluster.successor(original)["NodeName"] == "n2"


def strike(cluster, fault, node, alloc):
    if fault == "disconnected":
        cluster.cut(node, alloc)
    elif fault == "drained":
        drain = {"DrainSpec": {"Deadline": 3600 * 10**9}}
        cluster.server.api.put(f"/v1/node/{alloc['NodeID']}/drain", drain)
        wait_for(lambda: cluster.get(alloc)["DesiredStatus"] == "stop", "migration")
    else:
        crash(alloc)
        wait_for(lambda: cluster.status(alloc) == "failed", "failed replacement")


@pytest.mark.parametrize("fault", ["disconnected", "drained", "failed"])
def test_reconnect_while_the_replacement_is_in_trouble_itself(cluster, fault):
    original = cluster.deploy(job(disconnect(reconcile="keep_original")))
    n2 = cluster.add("n2")
    cluster.cut(cluster.n1, original)
    replacement = cluster.successor(original)
    strike(cluster, fault, n2, replacement)

    cluster.heal(cluster.n1)
    wait_for(lambda: cluster.get(replacement)["DesiredStatus"] == "stop", "stopped replacement")
    cluster.heal(n2)
    cluster.evaluate()  # a later look must not change the verdict
    cluster.settles_on(original)


@pytest.mark.parametrize("fault", ["disconnected", "drained", "failed"])
def test_reconnect_stops_the_replacement_of_the_replacement(cluster, fault):
    original = cluster.deploy(job(disconnect(reconcile="keep_original")))
    spares = {name: cluster.add(name) for name in ("n2", "n3")}
    cluster.cut(cluster.n1, original)
    first = cluster.successor(original)
    strike(cluster, fault, spares[first["NodeName"]], first)
    second = cluster.successor(original, first)

    cluster.heal(cluster.n1)
    wait_for(lambda: not pids(second), "end of the second replacement")
    cluster.heal(spares[first["NodeName"]])
    cluster.settles_on(original)
    assert cluster.count() == 3


@pytest.mark.beyond("Nomad keeps the failed replacement and stops the only running allocation")
def test_a_dead_replacement_does_not_displace_a_running_original(cluster):
    once = 'reschedule {\n attempts = 1\n interval = "1h"\n delay = "5s"\n unlimited = false\n}'
    original = cluster.deploy(job(disconnect(reconcile="keep_replacement"), reschedule=once))
    n2 = cluster.add("n2")
    cluster.cut(cluster.n1, original)
    strike(cluster, "failed", n2, cluster.successor(original))

    cluster.heal(cluster.n1)
    cluster.settles_on(original)


def test_an_update_during_the_partition_wins_over_keep_original(cluster):
    keep = disconnect(reconcile="keep_original")
    original = cluster.deploy(job(keep))
    cluster.add("n2")
    cluster.cut(cluster.n1, original)
    replacement = cluster.successor(original)
    cluster.server.submit(job(keep, release=2))
    assert cluster.successor(original, replacement)["JobVersion"] == 1

    cluster.heal(cluster.n1)
    wait_for(lambda: not pids(original) and not pids(replacement), "end of the old version")
    (survivor,) = cluster.server.running("web")
    assert survivor["JobVersion"] == 1
    cluster.settles_on(with_pids(survivor))


def test_a_job_stopped_during_the_partition_stays_stopped(cluster):
    original = cluster.deploy(job(disconnect(reconcile="keep_original")))
    cluster.add("n2")
    cluster.cut(cluster.n1, original)
    replacement = cluster.successor(original)
    cluster.server.api.delete("/v1/job/web")
    wait_for(lambda: not pids(replacement), "end of the replacement")

    cluster.heal(cluster.n1)
    wait_for(lambda: not pids(original), "end of the original")
    wait_for(lambda: cluster.status(original) == "complete", "complete original")
    holds(lambda: cluster.count() == 2, "the absence of new allocations", 3)


def test_a_lone_node_reconnects_without_a_spare_copy_and_still_takes_updates(cluster):
    original = cluster.deploy(job(disconnect()))
    cluster.cut(cluster.n1, original)
    holds(lambda: cluster.count() == 1, "the lack of room for a replacement", 7)
    cluster.heal(cluster.n1)
    cluster.settles_on(original)
    assert cluster.count() == 1

    cluster.server.submit(job(disconnect(), release=2))
    updated = cluster.successor(original)
    assert updated["JobVersion"] == 1
    cluster.settles_on(updated)


def return_with_a_dead_original(cluster):
    """The silence is a stopped agent here: a frozen one could not know of the death in time."""
    original = cluster.deploy(job(disconnect()))
    cluster.add("n2")
    cluster.n1.stop(signal.SIGKILL)
    replacement = cluster.successor(original)
    crash(original)
    cluster.n1.start()
    wait_for(lambda: cluster.status(original) == "failed", "news of the failure")
    return original, replacement


def test_an_original_that_died_unseen_is_failed_and_one_copy_runs(cluster):
    return_with_a_dead_original(cluster)
    (survivor,) = cluster.server.running("web")
    cluster.settles_on(with_pids(survivor))


@pytest.mark.beyond("Nomad stops the replacement before it hears that the original died")
def test_a_dead_original_does_not_displace_a_running_replacement(cluster):
    _, replacement = return_with_a_dead_original(cluster)
    cluster.settles_on(replacement)
    assert cluster.count() == 2


def test_a_system_job_gets_no_replacement(cluster):
    original = cluster.deploy(job(disconnect(), kind="system", reschedule=""))
    cluster.add("n2")
    neighbour = cluster.successor(original)
    cluster.cut(cluster.n1, original)
    holds(lambda: cluster.count() == 2, "one allocation for each node", 5)

    cluster.heal(cluster.n1)
    cluster.server.running("web", 2)
    holds(lambda: cluster.count() == 2, "one allocation for each node", 3)
    assert [pids(original), pids(neighbour)] == [original["pids"], neighbour["pids"]]
