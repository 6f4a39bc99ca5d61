"""Where and when allocations run, on one server with three clients."""

import json
import re
import urllib.request
from collections import Counter

import pytest

from tests.acceptance.harness import Lab, holds, wait_for

NODES = {  # name: datacenter, rack, firmware
    "ash": ("east", "r1", "1.9.0"),
    "birch": ("east", "r2", "1.10.0"),
    "cedar": ("west", "r2", "2.0.0"),
}


@pytest.fixture(scope="module")
def server():
    lab = Lab()
    try:
        server = lab.agent("server", client=False)
        for name, (datacenter, rack, firmware) in NODES.items():
            lab.agent(
                name, server=False, join=server, config=f'datacenter = "{datacenter}"',
                client_config=block("meta", rack=rack, firmware=firmware),
            )  # fmt: skip
        yield server
    finally:
        lab.close()


@pytest.fixture
def cluster(server):
    """The shared cluster, left with no jobs and every node eligible."""
    yield server
    for each in server.api.get("/v1/jobs"):
        server.api.raw("DELETE", f"/v1/job/{each['ID']}?purge=true")
    for name in NODES:
        server.api.put(f"/v1/node/{node_id(server, name)}/drain", {"MarkEligible": True})


def block(header, *nested, **arguments):
    body = [f"{key} = {json.dumps(value)}" for key, value in arguments.items()]
    return "\n".join([header + " {", *body, *nested, "}"])


def task(script="exec sleep 600", *nested, name="main"):
    config = block("config", command="/bin/sh", args=["-c", script])
    return block(f'task "{name}"', config, *nested, driver="raw_exec")


def job(name, *in_group, main=None, count=1, top="", **arguments):
    group = block('group "app"', *in_group, main or task(), count=count)
    return block(f'job "{name}"', top, group, **arguments)


def release(tag):
    return task("exec sleep 600", block("env", RELEASE=tag))


def update(**arguments):
    return block("update", min_healthy_time="200ms", **arguments)


def on(node):
    return block("constraint", attribute="${node.unique.name}", value=node)


def gated_by(path):
    """A prestart task that keeps new allocations from becoming healthy until `path` exists."""
    script = f"until [ -e {path} ]; do sleep 0.2; done"
    return task(script, block("lifecycle", hook="prestart"), name="gate")


def node_id(cluster, name):
    return next(n["ID"] for n in cluster.api.get("/v1/nodes") if n["Name"] == name)


def wanted(cluster, name):
    return [a for a in cluster.allocs(name) if a["DesiredStatus"] == "run"]


def nodes(allocs):
    return sorted(a["NodeName"] for a in allocs)


def ids(allocs):
    return {a["ID"] for a in allocs}


def versions(allocs):
    return sorted(a["JobVersion"] for a in allocs)


def schedule(cluster, hcl):
    """Register a job and return its evaluation once the scheduler is done with it."""
    path = "/v1/evaluation/" + cluster.submit(hcl)["EvalID"]
    return wait_for(
        lambda: (e := cluster.api.get(path))["Status"] == "complete" and e, "evaluation"
    )


def deployment(cluster, name, version, status):
    def found():
        listed = cluster.api.get(f"/v1/job/{name}/deployments")
        return [d for d in listed if (d["JobVersion"], d["Status"]) == (version, status)]

    return wait_for(found, f"{status} deployment of {name} version {version}", 60)[0]


def test_constraint_operators_select_nodes(cluster):
    cases = [
        ("${node.datacenter}", "=", "east", ["ash", "birch"]),
        ("${meta.rack}", "!=", "r2", ["ash"]),
        ("${meta.firmware}", "version", ">= 1.10, < 2", ["birch"]),
        ("${node.unique.name}", "regexp", "^(a|c)", ["ash", "cedar"]),
        ("${meta.rack}", "set_contains_any", "r2,r9", ["birch", "cedar"]),
        ("${meta.absent}", "is_not_set", "", ["ash", "birch", "cedar"]),
    ]
    for number, (attribute, operator, value, expected) in enumerate(cases):
        rule = block("constraint", attribute=attribute, operator=operator, value=value)
        schedule(cluster, job(name := f"rule{number}", rule, main=task("true"), type="sysbatch"))
        assert nodes(cluster.allocs(name)) == expected, operator


def test_distinct_hosts_and_distinct_property_cap_placements(cluster):
    result = schedule(cluster, job("hosts", block("constraint", distinct_hosts=True), count=4))
    assert nodes(cluster.allocs("hosts")) == list(NODES) and result["QueuedAllocations"]["app"] == 1
    schedule(cluster, job("racks", block("constraint", distinct_property="${meta.rack}"), count=3))
    assert sorted(NODES[n][1] for n in nodes(cluster.allocs("racks"))) == ["r1", "r2"]


def test_affinity_is_a_preference_and_not_a_requirement(cluster):
    def placed(name, attribute, value, weight):
        schedule(
            cluster, job(name, block("affinity", attribute=attribute, value=value, weight=weight))
        )
        return nodes(cluster.allocs(name))

    for node in NODES:
        assert placed(f"likes-{node}", "${node.unique.name}", node, 100) == [node]
    assert placed("avoids", "${node.datacenter}", "east", -100) == ["cedar"]
    assert placed("settles", "${meta.rack}", "nowhere", 100)


def test_spread_is_even_or_follows_its_targets(cluster):
    def shares(name, count, *targets):
        spread = block("spread", *targets, attribute="${node.datacenter}", weight=100)
        schedule(cluster, job(name, spread, count=count, main=task("true"), type="batch"))
        return Counter(NODES[node][0] for node in nodes(cluster.allocs(name)))

    assert shares("even", 6) == {"east": 3, "west": 3}
    skewed = shares(
        "skewed", 5, block('target "west"', percent=80), block('target "east"', percent=20)
    )
    assert skewed["west"] > skewed["east"] > 0


def test_an_unplaceable_job_says_why_and_starts_when_a_node_joins(lab):
    first = lab.agent("server", client=False)
    lab.agent("small", server=False, join=first, client_config=block("reserved", memory=99000))
    lab.agent("other", server=False, join=first, client_config='node_class = "spot"')
    steady = block("constraint", attribute="${node.class}", operator="!=", value="spot")
    hcl = job(
        "big", steady, main=task("exec sleep 600", block("resources", memory=2000)), type="batch"
    )
    done = first.cli("job", "run", "-", stdin=hcl, check=False)
    assert done.returncode == 2 and 'Dimension "memory" exhausted on 1 nodes' in done.stdout

    evaluations = {e["Status"]: e for e in first.api.get("/v1/job/big/evaluations")}
    assert evaluations["complete"]["BlockedEval"] == evaluations["blocked"]["ID"]
    why = evaluations["complete"]["FailedTGAllocs"]["app"]
    assert (why["NodesEvaluated"], why["NodesFiltered"], why["NodesExhausted"]) == (2, 1, 1)
    assert why["ConstraintFiltered"] == {"${node.class} != spot": 1}

    lab.agent("large", server=False, join=first)
    assert nodes(first.running("big")) == ["large"]
    assert "Placement Failure" not in first.cli("job", "status", "big").stdout


def test_node_pools_fence_system_and_sysbatch_jobs(cluster, lab):
    cluster.cli("node", "pool", "apply", "-", stdin=block('node_pool "gpu"', description="cards"))
    lost = cluster.cli(
        "job", "run", "-detach", "-", stdin=job("lost", node_pool="typo"), check=False
    )
    assert lost.returncode == 1 and "typo" in lost.stderr
    cluster.submit(job("daemon", type="system"))
    cluster.submit(job("everywhere", type="system", node_pool="all"))
    assert nodes(cluster.running("daemon", 3)) == list(NODES)

    lab.agent("tensor", server=False, join=cluster, client_config='node_pool = "gpu"')
    assert nodes(cluster.running("everywhere", 4)) == [*NODES, "tensor"]
    cluster.submit(job("chore", main=task("true"), type="sysbatch", node_pool="gpu"))
    wait_for(lambda: cluster.allocs("chore", "complete"), "finished chore")
    assert nodes(cluster.allocs("chore")) == ["tensor"]
    assert nodes(cluster.allocs("daemon")) == list(NODES)
    assert "tensor" in cluster.cli("node", "pool", "nodes", "gpu").stdout
    assert cluster.cli("node", "pool", "delete", "gpu", check=False).returncode == 1


def test_periodic_jobs_launch_on_schedule_or_by_force(cluster):
    def children(name):
        return cluster.api.get(f"/v1/jobs?prefix={name}/periodic-")

    for name, cron in (("rare", "0 0 29 2 *"), ("often", "*/2 * * * * * *")):
        hcl = job(name, main=task("true"), top=block("periodic", crons=[cron]), type="batch")
        assert "next launch" in cluster.cli("job", "run", "-", stdin=hcl).stdout
    wait_for(lambda: sum(c["Status"] == "dead" for c in children("often")) >= 2, "two launches")
    cluster.cli("job", "stop", "-detach", "often")
    assert all(int(c["ID"].rpartition("-")[2]) % 2 == 0 for c in children("often"))

    assert not children("rare")
    cluster.cli("job", "periodic", "force", "rare")
    (child,) = children("rare")
    wait_for(lambda: cluster.allocs(child["ID"], "complete"), "forced run")
    assert child["ParentID"] == "rare" and not cluster.allocs("rare")
    assert child["ID"] in cluster.cli("job", "status", "rare").stdout


def test_dispatch_delivers_payload_and_meta(cluster):
    script = "cat $NOMAD_TASK_DIR/input; echo $NOMAD_META_who $NOMAD_META_tone"
    top = block("parameterized", payload="required", meta_required=["who"], meta_optional=["tone"])
    main = task(script, block("dispatch_payload", file="input"))
    cluster.submit(
        job("greet", main=main, top=top + "\n" + block("meta", tone="warm"), type="batch")
    )

    def dispatch(*flags, payload="hello "):
        return cluster.cli(
            "job", "dispatch", "-detach", *flags, "greet", "-", stdin=payload, check=False
        )

    assert dispatch().returncode == 1
    assert dispatch("-meta", "who=a", "-meta", "unknown=b").returncode == 1
    assert dispatch("-meta", "who=a", payload="").returncode == 1
    for _ in range(2):
        assert dispatch("-meta", "who=ada", "-idempotency-token", "t1").returncode == 0
    (child,) = cluster.api.get("/v1/jobs?prefix=greet/dispatch-")
    (alloc,) = wait_for(lambda: cluster.allocs(child["ID"], "complete"), "dispatched run")
    assert cluster.cli("alloc", "logs", alloc["ID"]).stdout == "hello ada warm\n"


def test_a_rolling_update_waits_for_health_between_batches(cluster, tmp_path):
    def submit(tag):
        gate = gated_by(tmp_path / tag)
        cluster.submit(job("rolling", update(max_parallel=2), gate, main=release(tag), count=3))

    (tmp_path / "old").touch()
    submit("old")
    deployment(cluster, "rolling", 0, "successful")
    submit("new")
    wait_for(lambda: versions(wanted(cluster, "rolling")) == [0, 1, 1], "first batch")
    holds(lambda: versions(wanted(cluster, "rolling")) == [0, 1, 1], "first batch only", 3)
    (tmp_path / "new").touch()
    group = deployment(cluster, "rolling", 1, "successful")["TaskGroups"]["app"]
    assert (group["DesiredTotal"], group["PlacedAllocs"], group["HealthyAllocs"]) == (3, 3, 3)
    assert versions(cluster.running("rolling", 3)) == [1, 1, 1]


def test_a_canary_runs_beside_the_old_version_until_promoted(cluster):
    cluster.submit(job("bird", update(canary=1), main=release("old"), count=2))
    deployment(cluster, "bird", 0, "successful")
    cluster.submit(job("bird", update(canary=1), main=release("new"), count=2))
    rollout = deployment(cluster, "bird", 1, "running")["ID"]
    path = f"/v1/deployment/{rollout}"
    wait_for(lambda: cluster.api.get(path)["TaskGroups"]["app"]["HealthyAllocs"], "healthy canary")
    holds(lambda: versions(wanted(cluster, "bird")) == [0, 0, 1], "the old version", 2)
    assert "requires manual promotion" in cluster.cli("deployment", "status", rollout[:8]).stdout
    (canary,) = cluster.api.get(path)["TaskGroups"]["app"]["PlacedCanaries"]

    cluster.cli("deployment", "promote", "-detach", rollout[:8])
    assert deployment(cluster, "bird", 1, "successful")["TaskGroups"]["app"]["Promoted"]
    live = cluster.running("bird", 2)
    assert versions(live) == [1, 1] and canary in ids(live)
    assert sorted(a["Name"] for a in live) == ["bird.app[0]", "bird.app[1]"]


def test_a_failed_update_reverts_to_the_stable_version(cluster):
    cluster.submit(job("undo", update(auto_revert=True), main=release("good"), count=2))
    deployment(cluster, "undo", 0, "successful")
    before = ids(cluster.running("undo", 2))
    limits = {"min_healthy_time": "3s", "healthy_deadline": "5s", "progress_deadline": "6s"}
    impatient = block("update", auto_revert=True, **limits)
    cluster.submit(job("undo", impatient, main=task("exit 1"), count=2))
    assert "version 0" in deployment(cluster, "undo", 1, "failed")["StatusDescription"]
    deployment(cluster, "undo", 2, "successful")
    assert len(ids(cluster.running("undo", 2)) & before) == 1  # the bad version reached only one
    history = cluster.api.get("/v1/job/undo/versions")["Versions"]
    assert [v["Stable"] for v in history] == [True, False, True]
    assert history[0]["TaskGroups"][0]["Tasks"][0]["Env"] == {"RELEASE": "good"}


def test_only_task_changes_replace_allocations_and_revert_restores_them(cluster):
    def settled(version):
        deployment(cluster, "edit", version, "successful")
        alloc = cluster.api.get("/v1/allocation/" + cluster.running("edit")[0]["ID"])
        env = alloc["Job"]["TaskGroups"][0]["Tasks"][0]["Env"]
        return alloc["ID"], alloc["TaskStates"]["main"]["StartedAt"], env["RELEASE"]

    cluster.submit(job("edit", update(), main=release("one")))
    original = settled(0)
    linux = block("constraint", attribute="${attr.kernel.name}", value="linux")
    cluster.submit(job("edit", update(), linux, block("restart", attempts=7), main=release("one")))
    assert settled(1) == original
    cluster.submit(job("edit", update(), main=release("two")))
    assert (replaced := settled(2))[0] != original[0] and replaced[2] == "two"
    cluster.cli("job", "revert", "-detach", "edit", 0)
    assert settled(3)[2] == "one"
    assert cluster.cli("job", "revert", "edit", 3, check=False).returncode == 1


def test_scale_keeps_survivors_and_respects_bounds(cluster):
    cluster.cli("job", "run", "-", stdin=job("elastic", update(), block("scaling", min=1, max=3)))
    original = ids(cluster.running("elastic"))
    cluster.cli("job", "scale", "elastic", "app", 3)
    assert original < ids(cluster.running("elastic", 3))
    for count in (0, 4):
        assert cluster.cli("job", "scale", "elastic", count, check=False).returncode == 1
    cluster.cli("job", "scale", "-detach", "elastic", 1)
    assert ids(cluster.running("elastic")) == original
    events = cluster.api.get("/v1/job/elastic/scale")["TaskGroups"]["app"]["Events"]
    assert [(e["PreviousCount"], e["Count"]) for e in events] == [(3, 1), (1, 3)]


def test_ineligible_nodes_keep_their_work_and_take_no_more(cluster):
    cluster.submit(job("resident", on("birch")))
    resident = ids(cluster.running("resident"))
    cluster.cli("node", "eligibility", "-disable", birch := node_id(cluster, "birch")[:8])
    assert re.search(r"birch .* ineligible", cluster.cli("node", "status").stdout)
    assert schedule(cluster, job("newcomer", on("birch")))["FailedTGAllocs"]
    assert ids(cluster.running("resident")) == resident
    cluster.cli("node", "eligibility", "-enable", birch)
    cluster.running("newcomer")


def test_drain_migrates_one_at_a_time_and_stops_system_jobs_last(cluster, tmp_path):
    (gate := tmp_path / "open").touch()
    ash, birch = node_id(cluster, "ash"), node_id(cluster, "birch")
    cluster.cli("node", "eligibility", "-disable", birch)
    migrate = block("migrate", max_parallel=1, min_healthy_time="200ms")
    cluster.submit(job("movers", update(), migrate, gated_by(gate), count=2, datacenters=["east"]))
    cluster.submit(job("janitor", on("ash"), type="system"))
    deployment(cluster, "movers", 0, "successful")
    cluster.running("janitor")
    cluster.cli("node", "eligibility", "-enable", birch)

    gate.unlink()
    cluster.cli("node", "drain", "-enable", "-yes", "-detach", "-m", "new kernel", ash[:8])
    wait_for(lambda: nodes(wanted(cluster, "movers")) == ["ash", "birch"], "first migration")
    holds(lambda: nodes(wanted(cluster, "movers")) == ["ash", "birch"], "one at a time", 2)
    assert wanted(cluster, "janitor")
    gate.touch()
    node = wait_for(
        lambda: not (n := cluster.api.get(f"/v1/node/{ash}"))["Drain"] and n, "drain end"
    )
    assert nodes(cluster.running("movers", 2)) == ["birch", "birch"]
    wait_for(lambda: cluster.allocs("janitor", "complete"), "stopped system job")
    assert node["SchedulingEligibility"] == "ineligible"
    assert node["LastDrain"]["Status"] == "complete"
    assert node["LastDrain"]["Meta"] == {"message": "new kernel"}


def test_preemption_evicts_lower_priority_work_once_enabled(lab):
    agent = lab.agent("server", client=False)
    lab.agent(server=False, join=agent)
    hog = task("exec sleep 600", block("resources", memory=60000))
    agent.submit(job("humble", main=hog, priority=20))
    (victim,) = agent.running("humble")
    assert schedule(agent, job("urgent", main=hog, priority=80))["FailedTGAllocs"]

    agent.cli("operator", "scheduler", "set-config", "-preempt-service-scheduler=true")
    assert schedule(agent, job("peer", main=hog, priority=25))["FailedTGAllocs"]  # too close to 20
    agent.cli("job", "stop", "-detach", "peer")
    agent.cli("job", "eval", "-detach", "urgent")
    (winner,) = agent.running("urgent")
    evicted = agent.api.get(f"/v1/allocation/{victim['ID']}")
    assert (evicted["DesiredStatus"], evicted["PreemptedByAllocation"]) == ("evict", winner["ID"])
    agent.cli("job", "stop", "-detach", "urgent")
    assert ids(agent.running("humble")) != {victim["ID"]}


def test_dynamic_node_meta_steers_placement(cluster):
    cedar = node_id(cluster, "cedar")

    def meta():
        return json.loads(cluster.cli("node", "meta", "read", "-json", "-node-id", cedar).stdout)

    rule = block("constraint", attribute="${meta.role}", value="cache")
    assert schedule(cluster, job("cache", rule))["FailedTGAllocs"]
    cluster.cli("node", "meta", "apply", "-node-id", cedar, "role=cache")
    assert (now := meta())["Dynamic"] == {"role": "cache"} and now["Meta"]["rack"] == "r2"
    assert nodes(cluster.running("cache")) == ["cedar"]
    cluster.cli("node", "meta", "apply", "-node-id", cedar, "-unset", "role")
    assert "role" not in meta()["Meta"]
    wait_for(lambda: "role" not in cluster.api.get(f"/v1/node/{cedar}")["Meta"], "removed key")


def test_the_event_stream_replays_filters_and_follows(cluster):
    index = cluster.submit(job("observed"))["JobModifyIndex"]
    cluster.submit(job("unrelated"))
    query = f"index={index}&topic=Job:observed&topic=Allocation:observed"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{cluster.api.address}/v1/event/stream?{query}", timeout=30) as stream:
        seen = []

        def saw(kind, topic, **fields):
            seen.extend(json.loads(stream.readline()).get("Events", []))  # {} is a heartbeat
            payloads = [
                e["Payload"][topic] for e in seen if (e["Type"], e["Topic"]) == (kind, topic)
            ]
            return any(p.items() >= fields.items() for p in payloads)

        wait_for(lambda: saw("JobRegistered", "Job", Version=0), "replayed registration")
        wait_for(lambda: saw("AllocationUpdated", "Allocation", ClientStatus="running"), "start")
        cluster.api.delete("/v1/job/observed")
        wait_for(lambda: saw("JobDeregistered", "Job", Stop=True), "stop")
    assert all("observed" in (e["Key"], *(e["FilterKeys"] or ())) for e in seen)
    assert [e["Index"] for e in seen] == sorted(e["Index"] for e in seen)
