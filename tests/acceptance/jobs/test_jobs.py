"""An operator's day on one node, mostly through the real `nomad` command."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from tests.acceptance.harness import HOST_IP, free_port, holds, wait_for

IDLE = "while :; do sleep 0.2; done"


def task(script=IDLE, name="main", extra=""):
    return f"""
    task "{name}" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {json.dumps(script)}]
      }}
      {extra}
    }}"""


def job(name, *in_group, kind="service", extra=""):
    quick = 'update { min_healthy_time = "100ms" }' if kind == "service" else ""
    group = "\n".join(in_group or [task()])
    return f'job "{name}" {{\ntype = "{kind}"\n{quick}\n{extra}\ngroup "app" {{\n{group}\n}}\n}}'


def run(agent, hcl):
    agent.cli("job", "run", "-detach", "-", stdin=hcl)


def lines(agent, alloc, path="alloc/out"):
    return agent.read(alloc, path).splitlines()


def finished(agent, name, status="complete"):
    (alloc,) = wait_for(lambda: agent.allocs(name, status), f"{status} allocation of {name}")
    return alloc


def state(agent, alloc, name="main"):
    return agent.api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"][name]


def exit_codes(task_state):
    return [e["ExitCode"] for e in task_state["Events"] if e["Type"] == "Terminated"]


def test_a_job_from_first_run_to_purge(agent):
    first, second = (job("life", task(extra=f'env {{ TAG = "{tag}" }}')) for tag in ("a", "b"))
    assert "successful" in agent.cli("job", "run", "-", stdin=first).stdout
    (alloc,) = agent.running("life")
    status = agent.cli("job", "status", "life").stdout
    assert re.search(r"Status\s+= running", status) and alloc["ID"][:8] in status
    assert re.search(r"app\s+0\s+0\s+1\s+0\s+0\s+0", status)
    assert 'Task "main" is "running"' in agent.cli("alloc", "status", alloc["ID"][:8]).stdout
    assert agent.cli("job", "inspect", "-hcl", "life").stdout.strip() == first

    run(agent, first)  # unchanged, so not a new version
    stored = json.loads(agent.cli("job", "inspect", "life").stdout)["Job"]
    assert (stored["Version"], stored["Priority"], stored["Namespace"]) == (0, 50, "default")
    assert stored["TaskGroups"][0]["Tasks"][0]["KillTimeout"] == 5 * 10**9
    run(agent, second)
    history = agent.cli("job", "history", "-p", "life").stdout
    assert re.findall(r"Version\s+= (\d)", history) == ["1", "0"]
    assert 'Env[TAG]: "a" => "b"' in history

    agent.cli("job", "stop", "-detach", "life")
    wait_for(lambda: "dead (stopped)" in agent.cli("job", "status", "life").stdout, "dead job")
    wait_for(lambda: not agent.allocs("life", "running"), "stopped allocations")
    agent.cli("job", "stop", "-purge", "-detach", "life")
    assert agent.api.raw("GET", "/v1/job/life")[0] == 404
    assert agent.cli("job", "status", "life", check=False).returncode == 1


def test_plan_previews_a_change_and_check_index_guards_it(agent):
    def plan(hcl):
        done = agent.cli("job", "plan", "-", stdin=hcl, check=False)
        return done.returncode, done.stdout

    def run_at(index, hcl):
        argv = ["job", "run", "-detach", "-check-index", index, "-"]
        return agent.cli(*argv, stdin=hcl, check=False).returncode

    code, text = plan(original := job("planned"))
    assert code == 1 and '+ Job: "planned"' in text and "(1 create)" in text
    assert agent.api.raw("GET", "/v1/job/planned")[0] == 404
    assert (run_at(0, original), run_at(0, original)) == (0, 1)  # 0 means "must not exist"
    agent.running("planned")
    assert plan(original)[0] == 0

    code, text = plan(job("planned", task(extra="resources { cpu = 123 }")))
    assert code == 1 and "(1 create/destroy update)" in text
    assert re.search(r'CPU:\s+"100" => "123"', text)
    code, text = plan(changed := job("planned", "count = 2", task()))
    assert code == 1 and re.search(r'Count:\s+"1" => "2" \(forces create\)', text)

    stale = re.search(r"Job Modify Index: (\d+)", text)[1]
    run(agent, job("planned", extra='meta { by = "a colleague" }'))
    assert run_at(stale, changed) == 1
    current = agent.api.get("/v1/job/planned")
    assert current["TaskGroups"][0]["Count"] == 1
    assert run_at(current["JobModifyIndex"], changed) == 0


def test_invalid_jobs_are_refused_with_the_reason(agent):
    agent.cli("job", "validate", "-", stdin=job("invalid"))
    mistakes = {
        "count": job("invalid", "count = -1", task()),
        "twin": job("invalid", task(name="twin"), task(name="twin")),
        "leader": job(
            "invalid", task(name="a", extra="leader = true"), task(extra="leader = true")
        ),
        "periodic": job("invalid", extra='periodic { crons = ["@daily"] }'),
        "priority": job("invalid", extra="priority = 101"),
    }
    for word, hcl in mistakes.items():
        for command, code in (("validate", 1), ("plan", 255), ("run", 1)):
            done = agent.cli("job", command, "-", stdin=hcl, check=False)
            assert done.returncode == code and word in done.stderr.lower(), (word, done)
    assert agent.api.raw("GET", "/v1/job/invalid")[0] == 404


def test_logs_can_be_read_tailed_and_followed(agent):
    script = f"trap 'echo later' USR1; echo oops >&2; seq 5; {IDLE}"
    run(agent, job("talker", task(script)))
    (alloc,) = agent.running("talker")

    def logs(*flags):
        return agent.cli("alloc", "logs", *flags, alloc["ID"][:8]).stdout

    wait_for(lambda: logs() == "1\n2\n3\n4\n5\n", "standard output")
    wait_for(lambda: logs("-stderr") == "oops\n", "standard error")
    assert logs("-tail", "-c", 4) == "4\n5\n"

    argv = ["timeout", "60", "nomad", "alloc", "logs", "-f", "-stdout", alloc["ID"]]
    env = os.environ | {"NOMAD_ADDR": agent.api.address}
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert follower.stdout.read(10) == "1\n2\n3\n4\n5\n"
            agent.cli("alloc", "signal", "-s", "SIGUSR1", alloc["ID"])
            assert follower.stdout.readline() == "later\n"
        finally:
            follower.terminate()


def test_logs_rotate_and_read_back_as_one_stream(agent):
    limits = "logs {\n max_files = 2\n max_file_size = 1\n}"
    run(agent, job("chatty", task(f"seq -f %099g 45000; {IDLE}", extra=limits)))  # 4.5 MB
    (alloc,) = agent.running("chatty")

    def kept():
        entries = agent.api.get(f"/v1/client/fs/ls/{alloc['ID']}?path=alloc/logs")
        return {e["Name"]: e["Size"] for e in entries if e["Name"].startswith("main.stdout.")}

    wait_for(lambda: sorted(kept()) == ["main.stdout.3", "main.stdout.4"], "two newest files")
    wait_for(
        lambda: lines(agent, alloc, "alloc/logs/main.stdout.4")[-1:] == [f"{45000:099}"], "end"
    )
    assert max(kept().values()) <= 2**20
    numbers = [int(line) for line in agent.cli("alloc", "logs", alloc["ID"]).stdout.split()[1:]]
    assert len(numbers) > 11000 and numbers == list(range(numbers[0], 45001))


def test_fs_shows_an_allocations_files_but_not_its_secrets(agent):
    script = f"printf hush > $NOMAD_SECRETS_DIR/key; printf hello > $NOMAD_TASK_DIR/note; {IDLE}"
    run(agent, job("files", task(script)))
    (alloc,) = agent.running("files")
    wait_for(lambda: agent.read(alloc, "main/local/note") == "hello", "written file")

    def fs(path, *flags):
        return agent.cli("alloc", "fs", *flags, alloc["ID"][:8], path, check=False)

    assert {"alloc/", "main/"} <= set(fs("/").stdout.split())
    assert {"data/", "logs/", "tmp/"} <= set(fs("alloc").stdout.split())
    assert fs("main/local/note").stdout == "hello"
    assert re.search(r"5 B .* note", fs("main/local/note", "-stat").stdout)
    assert fs("main/local/absent").returncode == 1
    assert "key" in fs("main/secrets").stdout and "hush" not in fs("main/secrets/key").stdout
    assert fs("../../../agent.hcl").returncode == 1


def test_exec_carries_stdin_output_environment_and_exit_code(agent):
    run(agent, job("shell", task(extra='env { COLOUR = "teal" }')))
    (alloc,) = agent.running("shell")
    script = "tr a-z A-Z; echo $COLOUR $NOMAD_ALLOC_ID; echo grumble >&2; exit 7"
    done = agent.cli(
        "alloc", "exec", "-task", "main", alloc["ID"][:8], "/bin/sh", "-c", script,
        stdin="quiet\n", check=False,
    )  # fmt: skip
    assert done.stdout == f"QUIET\nteal {alloc['ID']}\n"
    assert (done.stderr, done.returncode) == ("grumble\n", 7)


def test_restart_keeps_the_allocation_and_stop_replaces_it(agent):
    run(agent, job("kicked", task(f"echo up >> $NOMAD_ALLOC_DIR/out; {IDLE}")))
    (alloc,) = agent.running("kicked")
    wait_for(lambda: lines(agent, alloc) == ["up"], "first start")
    agent.cli("alloc", "restart", alloc["ID"][:8])
    wait_for(lambda: lines(agent, alloc) == ["up", "up"], "second start")
    wait_for(lambda: state(agent, alloc)["Restarts"] == 1, "counted restart")

    agent.cli("alloc", "stop", "-detach", alloc["ID"][:8])
    assert finished(agent, "kicked")["ID"] == alloc["ID"]
    (successor,) = agent.running("kicked")
    assert successor["Name"] == "kicked.app[0]"
    assert agent.api.get(f"/v1/allocation/{successor['ID']}")["PreviousAllocation"] == alloc["ID"]


def test_a_finished_batch_job_is_not_run_again(agent):
    agent.cli("job", "run", "-", stdin=(hcl := job("once", task("echo 42"), kind="batch")))
    alloc = finished(agent, "once")
    assert exit_codes(state(agent, alloc)) == [0] and not state(agent, alloc)["Failed"]
    assert agent.cli("alloc", "logs", "-job", "once").stdout == "42\n"
    wait_for(lambda: agent.api.get("/v1/job/once")["Status"] == "dead", "dead job")
    agent.cli("job", "run", "-", stdin=hcl)
    holds(lambda: len(agent.allocs("once")) == 1, "a single run", 1)
    assert agent.api.get("/v1/job/once/summary")["Summary"]["app"]["Complete"] == 1


def test_a_failing_batch_is_restarted_then_rescheduled_then_given_up(agent):
    policies = """
      restart {
        attempts = 1
        delay    = "100ms"
        mode     = "fail"
      }
      reschedule {
        attempts       = 1
        interval       = "1h"
        delay          = "5s"
        delay_function = "constant"
      }"""
    run(agent, job("doomed", policies, task("exit 3"), kind="batch"))
    wait_for(lambda: len(agent.allocs("doomed", "failed")) == 2, "two failed allocations", 60)
    wait_for(lambda: agent.api.get("/v1/job/doomed")["Status"] == "dead", "dead job")
    first, second = sorted(agent.allocs("doomed"), key=lambda a: a["CreateIndex"])
    for alloc in (first, second):
        assert exit_codes(state(agent, alloc)) == [3, 3] and state(agent, alloc)["Failed"]
    assert second["CreateTime"] - first["CreateTime"] >= 5 * 10**9
    assert [e["PrevAllocID"] for e in second["RescheduleTracker"]["Events"]] == [first["ID"]]
    assert second["ID"][:8] in agent.cli("alloc", "status", first["ID"]).stdout
    assert not second["FollowupEvalID"]


def test_lifecycle_hooks_run_around_the_main_task(agent):
    def hook(name, script, when, sidecar="false"):
        return task(script, name, f'lifecycle {{\n hook = "{when}"\n sidecar = {sidecar}\n}}')

    out = "$NOMAD_ALLOC_DIR/out"
    main = f"echo main >> {out}; until [ -e {out}.up ]; do sleep 1; done; echo end >> {out}"
    side = f"trap 'echo sidecar >> {out}; exit' INT; touch {out}.up; {IDLE}"
    tasks = [
        hook("last", f"echo poststop >> {out}", "poststop"),
        task(main),
        hook("side", side, "prestart", sidecar="true"),
        hook("first", f"sleep 1; echo prestart >> {out}", "prestart"),
    ]
    run(agent, job("phases", *tasks, kind="batch"))
    order = lines(agent, finished(agent, "phases"))
    assert order[:3] == ["prestart", "main", "end"] and sorted(order[3:]) == ["poststop", "sidecar"]


def test_the_other_tasks_end_with_the_leader(agent):
    leader = task("until [ -e $NOMAD_ALLOC_DIR/up ]; do sleep 0.1; done", extra="leader = true")
    follower = task(f"touch $NOMAD_ALLOC_DIR/up; {IDLE}", "follower")
    run(agent, job("led", leader, follower, kind="batch"))
    ended = state(agent, finished(agent, "led"), "follower")
    assert (ended["State"], ended["Failed"], ended["Restarts"]) == ("dead", False, 0)


def test_stop_sends_kill_signal_and_enforces_kill_timeout(agent):
    out = "$NOMAD_ALLOC_DIR/$NOMAD_TASK_NAME"
    polite = f"trap 'sleep 1; echo flushed >> {out}; exit' USR2; echo up > {out}; {IDLE}"
    stubborn = f"trap 'echo ignored >> {out}' INT; echo up > {out}; {IDLE}"
    run(agent, job(
        "ending",
        task(polite, "polite", 'kill_signal = "SIGUSR2"\nkill_timeout = "20s"'),
        task(stubborn, "stubborn", 'kill_timeout = "2s"'),
    ))  # fmt: skip
    (alloc,) = agent.running("ending")
    for name in ("polite", "stubborn"):
        wait_for(lambda n=name: lines(agent, alloc, f"alloc/{n}") == ["up"], f"{name}'s trap")
    agent.cli("job", "stop", "-detach", "ending")
    finished(agent, "ending")
    assert lines(agent, alloc, "alloc/polite") == ["up", "flushed"]
    assert lines(agent, alloc, "alloc/stubborn") == ["up", "ignored"]
    times = {e["Type"]: e["Time"] for e in state(agent, alloc, "stubborn")["Events"]}
    assert times["Killed"] - times["Killing"] >= 2 * 10**9


def test_tasks_see_the_runtime_environment_and_interpolation(agent):
    extra = """
      meta { tier = "task" }
      env {
        WHERE = "${node.unique.name}/${attr.kernel.name}/${NOMAD_META_team}/${upper(var.size)}"
      }
      resources {
        cpu    = 150
        memory = 64
      }"""
    script = "env; echo ARG=${NOMAD_GROUP_NAME}@${node.datacenter}"
    meta = 'meta {\n team = "ops"\n tier = "job"\n}'
    hcl = 'variable "size" {}\n' + job("envy", task(script, extra=extra), kind="batch", extra=meta)
    agent.cli("job", "run", "-detach", "-var", "size=xl", "-", stdin=hcl)
    alloc = finished(agent, "envy")
    output = agent.cli("alloc", "logs", alloc["ID"]).stdout
    assert set(output.splitlines()) >= set(f"""
        WHERE=n1/linux/ops/XL ARG=app@dc1 NOMAD_META_tier=task NOMAD_META_TEAM=ops
        NOMAD_ALLOC_ID={alloc["ID"]} NOMAD_SHORT_ALLOC_ID={alloc["ID"][:8]}
        NOMAD_ALLOC_NAME=envy.app[0] NOMAD_ALLOC_INDEX=0 NOMAD_JOB_ID=envy NOMAD_JOB_NAME=envy
        NOMAD_GROUP_NAME=app NOMAD_TASK_NAME=main NOMAD_NAMESPACE=default NOMAD_DC=dc1
        NOMAD_REGION=global NOMAD_CPU_LIMIT=150 NOMAD_MEMORY_LIMIT=64
    """.split())  # fmt: skip


def test_dynamic_ports_differ_and_a_static_port_has_one_owner(lab):
    server = lab.agent("server", client=False)
    agent = lab.agent(server=False, join=server, interface="host0")  # one address; lo has two
    report = task(f"echo $NOMAD_PORT_http $NOMAD_ADDR_http > $NOMAD_ALLOC_DIR/out; {IDLE}")

    def port_of(alloc):
        found = wait_for(lambda: re.match(r"(\d+) (.+)", agent.read(alloc, "alloc/out")), "port")
        port, address = found.groups()
        assert address == f"{HOST_IP}:{port}"
        assert address in agent.cli("alloc", "status", alloc["ID"]).stdout
        return int(port)

    run(agent, job("roaming", "count = 2", 'network {\n port "http" {}\n}', report))
    one, two = map(port_of, agent.running("roaming", 2))
    assert one != two and min(one, two) >= 20000 and max(one, two) <= 32000

    fixed = f'network {{\n port "http" {{ static = {(port := free_port())} }}\n}}'
    run(agent, job("owner", fixed, report))
    assert port_of(agent.running("owner")[0]) == port
    run(agent, job("rival", fixed, report))
    wait_for(lambda: "port collision" in agent.cli("job", "status", "rival").stdout, "explanation")
    assert not agent.allocs("rival")
    agent.cli("job", "stop", "-detach", "owner")
    assert port_of(agent.running("rival")[0]) == port


def test_a_blocking_query_waits_for_a_change(agent):
    def query(index, wait):
        path = f"/v1/job/watched?index={index}&wait={wait}"
        _, headers, body = agent.api.raw("GET", path, timeout=60)
        return int(headers["X-Nomad-Index"]), json.loads(body)["Meta"]["rev"]

    def register(rev):  # a parameterized job changes only when someone changes it
        agent.submit(
            job("watched", kind="batch", extra=f"parameterized {{}}\nmeta {{ rev = {rev} }}")
        )

    register(1)
    index, _ = query(0, "50s")
    assert query(index, "200ms") == (index, "1")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(query, index, "50s")
        holds(lambda: not answer.done(), "the wait", 1)
        register(2)
        later, rev = answer.result(20)
    assert later > index and rev == "2"


def test_lists_take_prefixes_filters_and_pages(agent):
    for name, priority in (("list-ant", 10), ("list-bee", 60), ("list-cat", 60)):
        agent.submit(job(name, "count = 0", task(), extra=f"priority = {priority}"))

    def page(**query):
        _, headers, body = agent.api.raw("GET", "/v1/jobs?" + urlencode(query))
        return [j["ID"] for j in json.loads(body)], headers["X-Nomad-NextToken"]

    ids, token = page(prefix="list-", per_page=2)
    assert ids == ["list-ant", "list-bee"]
    assert page(prefix="list-", per_page=2, next_token=token) == (["list-cat"], None)
    wanted = 'ID matches "^list-" and Priority == 60 and not (Name contains "cat")'
    assert page(filter=wanted) == (["list-bee"], None)
    assert agent.api.raw("GET", "/v1/jobs?filter=Priority+%3D%3D")[0] == 400

    assert re.search(r"ID\s+= list-bee", agent.cli("status", "list-b").stdout)
    ambiguous = agent.cli("job", "status", "list-", check=False)
    assert ambiguous.returncode == 1 and "list-ant" in ambiguous.stderr


def test_cluster_facts_come_as_json_and_templates(agent):
    (member,) = json.loads(agent.cli("server", "members", "-json").stdout)
    assert (member["Name"], member["Status"]) == ("n1.global", "alive")
    template = "{{range .}}{{.Tags.region}} {{.Tags.dc}} {{.Tags.port}}{{end}}"
    shown = agent.cli("server", "members", "-t", template).stdout
    assert shown.split() == ["global", "dc1", str(agent.rpc_port)]
    assert re.search(r"n1\.global .* alive\s+true", agent.cli("server", "members").stdout)

    node = json.loads(agent.cli("node", "status", "-self", "-json").stdout)
    assert node["ID"] == agent.node()["ID"] and node["Drivers"]["raw_exec"]["Healthy"]
    assert "Allocated Resources" in agent.cli("node", "status", "-verbose", node["ID"][:8]).stdout


def test_python_nomad_drives_a_job(agent):
    nomad = pytest.importorskip("nomad")
    client = nomad.Nomad(address=agent.api.address, timeout=30)
    spec = {"Job": client.jobs.parse(job("pythonic", task(f"echo hi; {IDLE}")))}
    assert client.job.plan_job("pythonic", spec, diff=True)["Diff"]["Type"] == "Added"
    evaluation = client.job.register_job("pythonic", spec)["EvalID"]
    (alloc,) = agent.running("pythonic")
    assert "pythonic" in client.job and "pythonic" in [j["ID"] for j in client.jobs]
    assert [a["ID"] for a in client.evaluation.get_allocations(evaluation)] == [alloc["ID"]]
    assert client.node[alloc["NodeID"]]["Name"] == "n1"
    logs = client.client.stream_logs
    wait_for(lambda: logs.stream(alloc["ID"], "main", "stdout", plain=True) == "hi\n", "logs")
    client.job.deregister_job("pythonic", purge=True)
    with pytest.raises(nomad.api.exceptions.URLNotFoundNomadException):
        client.job.get_job("pythonic")
