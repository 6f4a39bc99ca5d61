"""Agents restart, crash and lose power: tasks, logs and acknowledged writes must outlast that."""

import itertools
import json
import os
import signal
import threading
import time

import pytest

from tests.acceptance.harness import holds, pids, wait_for

NO_RESCHEDULE = "reschedule {\n attempts = 0\n unlimited = false\n}"
ANY_CONSUL = 'constraint {\n attribute = "${attr.consul.version}"\n operator = "is_set"\n}'
SECRET = """template {
  destination   = "secrets/password"
  data          = "{{ with nomadVar \\"nomad/jobs/app\\" }}{{ .password }}{{ end }}"
  change_mode   = "signal"
  change_signal = "SIGHUP"
  splay         = "0s"
}"""


def task(script="exec sleep 3600", *blocks, name="t"):
    extra = "\n".join(blocks)
    return f"""task "{name}" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {json.dumps(script)}]
      }}
      {extra}
    }}"""


def job(*blocks, name="app", kind="service"):
    group = "\n".join(blocks)
    return f'job "{name}" {{\n type = "{kind}"\n group "g" {{\n{group}\n}}\n}}'


def restarts(attempts, delay="1s"):
    return f"""restart {{
      attempts = {attempts}
      interval = "1h"
      delay    = "{delay}"
      mode     = "fail"
    }}"""


def crash(alloc):
    (pid,) = wait_for(lambda: pids(alloc), "task process")
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: pid not in pids(alloc), "end of the task process")


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def state(agent, alloc, name="t"):
    return agent.api.get(f"/v1/allocation/{alloc['ID']}")["TaskStates"][name]


def node(lab, **options):
    """A client agent whose server stays up through the test."""
    server = lab.agent("server", client=False, **options)
    return lab.agent("n1", server=False, join=server, **options)


@pytest.mark.parametrize("sig", [signal.SIGTERM, signal.SIGKILL], ids=lambda sig: sig.name)
def test_a_task_and_its_log_outlive_the_agent(lab, sig):
    agent, ticks = node(lab), lab.root / "ticks"
    count = f"i=0; while :; do i=$((i+1)); echo $i; echo $$ >> {ticks}; sleep 0.05; done"
    agent.submit(job(task(count)))
    (alloc,) = agent.running("app")

    def keeps_counting():
        target = len(lines(ticks)) + 20
        wait_for(lambda: len(lines(ticks)) >= target, "progress of the task")
        return target

    for _ in range(2):  # the second agent adopts a task that the first had only adopted itself
        agent.stop(sig)
        keeps_counting()
        agent.start()
    written = keeps_counting()

    def log():
        found = agent.read(alloc, "alloc/logs/t.stdout.0").split()
        return len(found) >= written and found[:written]

    assert wait_for(log, "complete log") == [str(i + 1) for i in range(written)]
    assert len(set(lines(ticks))) == 1, "more than one process has run"
    assert [a["ID"] for a in agent.running("app")] == [alloc["ID"]]
    assert state(agent, alloc)["Restarts"] == 0


@pytest.mark.parametrize("code, status", [(0, "complete"), (7, "failed")])
def test_a_task_that_ends_while_the_agent_is_down_reports_its_exit_code(lab, code, status):
    agent, runs = node(lab), lab.root / "runs"
    script = f"echo run >> {runs}; sleep 3600; echo last words; exit {code}"
    agent.submit(job(task(script), restarts(0), NO_RESCHEDULE, kind="batch"))
    (alloc,) = agent.running("app")

    agent.stop(signal.SIGKILL)
    crash(alloc)  # only the sleep: the script goes on to its exit
    agent.start()

    wait_for(lambda: agent.allocs("app", status), f"{status} allocation")
    events = state(agent, alloc)["Events"]
    assert [e["ExitCode"] for e in events if e["Type"] == "Terminated"] == [code]
    assert agent.read(alloc, "alloc/logs/t.stdout.0") == "last words\n"
    assert lines(runs) == ["run"]


def reboot_with_a_secret(agent, seen):
    """Return the secret that the task finds after a reboot, and the file system it lies on."""
    agent.api.put("/v1/var/nomad/jobs/app", {"Items": {"password": "hunter2"}})
    look = "echo $(cat $NOMAD_SECRETS_DIR/password) $(stat -f -c %T $NOMAD_SECRETS_DIR)"
    agent.submit(job(task(f"{look} >> {seen}; exec sleep 3600", SECRET)))
    (alloc,) = agent.running("app")
    wait_for(lambda: lines(seen) == ["hunter2 tmpfs"], "secret on a tmpfs")

    agent.reboot()
    wait_for(lambda: len(lines(seen)) == 2 and pids(alloc), "task after the reboot", 120)
    assert [a["ID"] for a in agent.running("app")] == [alloc["ID"]]
    return lines(seen)[1].split(" ")


def test_after_a_reboot_of_the_only_machine_the_task_starts_with_its_secret(lab):
    assert reboot_with_a_secret(lab.agent(), lab.root / "seen")[0] == "hunter2"


@pytest.mark.beyond("Nomad mounts no tmpfs after a reboot and renders the secret onto the disk")
def test_after_a_reboot_secrets_is_a_tmpfs_again(lab):
    assert reboot_with_a_secret(node(lab), lab.root / "seen")[-1] == "tmpfs"


@pytest.mark.parametrize("fault", ["restart", "reboot"])
def test_finished_work_is_not_done_twice(lab, fault):
    agent, runs = node(lab), lab.root / "runs"
    prestart = task(f"echo prestart >> {runs}", 'lifecycle {\n hook = "prestart"\n}', name="init")
    agent.submit(job(prestart, task()))
    agent.submit(job(task(f"echo batch >> {runs}"), name="once", kind="batch"))
    (alloc,) = agent.running("app")
    wait_for(lambda: pids(alloc) and agent.allocs("once", "complete"), "finished work")

    if fault == "reboot":
        agent.reboot()
    else:
        agent.restart(signal.SIGKILL)
    agent.api.put("/v1/job/once/evaluate", {"JobID": "once"})
    wait_for(lambda: pids(alloc), "main task", 60)
    holds(lambda: sorted(lines(runs)) == ["batch", "prestart"], "one run of each", 5)
    assert [a["ClientStatus"] for a in agent.allocs("once")] == ["complete"]
    assert len(pids(alloc)) == 1


def test_acknowledged_jobs_survive_a_server_killed_in_mid_burst(lab):
    server = lab.agent(client=False)
    spec = server.api.put("/v1/jobs/parse", {"JobHCL": job(task()), "Canonicalize": True})
    acknowledged = {}

    def register(writer):
        for i in itertools.count():
            name = f"job-{writer}-{i}"
            try:
                reply = server.api.put("/v1/jobs", {"Job": spec | {"ID": name, "Name": name}})
            except Exception:  # the kill may land anywhere in an exchange
                return
            acknowledged[name] = reply

    writers = [threading.Thread(target=register, args=(i,), daemon=True) for i in range(4)]
    for writer in writers:
        writer.start()
    wait_for(lambda: len(acknowledged) >= 60, "burst of registrations", every=0.001)
    server.stop(signal.SIGKILL)
    for writer in writers:
        writer.join()
    server.start()

    assert set(acknowledged) <= {j["ID"] for j in server.api.get("/v1/jobs")}

    def all_evaluated():
        done = {e["ID"] for e in server.api.get("/v1/evaluations") if e["Status"] == "complete"}
        return done >= {reply["EvalID"] for reply in acknowledged.values()}

    wait_for(all_evaluated, "evaluation of every acknowledged job", every=0.5)
    newest = max(reply["JobModifyIndex"] for reply in acknowledged.values())
    assert server.submit(job(task()))["JobModifyIndex"] > newest


def crash_twice_then_restart_the_agent(lab, attempts):
    agent = node(lab)
    agent.submit(job(task(), restarts(attempts), NO_RESCHEDULE))
    (alloc,) = agent.running("app")
    crash(alloc)
    crash(alloc)
    wait_for(lambda: pids(alloc) and state(agent, alloc)["State"] == "running", "third start")
    wait_for(lambda: state(agent, alloc)["Restarts"] == 2, "two counted restarts")
    agent.restart()
    return agent, alloc


def test_the_restart_count_survives_an_agent_restart(lab):
    agent, alloc = crash_twice_then_restart_the_agent(lab, attempts=5)
    assert state(agent, alloc)["Restarts"] == 2
    crash(alloc)
    wait_for(lambda: pids(alloc) and state(agent, alloc)["Restarts"] == 3, "third restart")


@pytest.mark.beyond("Nomad forgets the used attempts and restarts the task a third time")
def test_used_restart_attempts_stay_used_after_an_agent_restart(lab):
    agent, alloc = crash_twice_then_restart_the_agent(lab, attempts=2)
    crash(alloc)
    wait_for(lambda: pids(alloc) or agent.allocs("app", "failed"), "verdict on the third crash")
    assert not pids(alloc), "a third restart, where the job allows two"


@pytest.mark.beyond("Nomad fails the allocation because the template's signal finds no process")
def test_a_template_change_during_the_restart_delay_does_not_fail_the_task(lab):
    agent, seen = node(lab), lab.root / "seen"
    script = f"trap '' HUP; echo $(cat $NOMAD_SECRETS_DIR/password) >> {seen}; exec sleep 3600"
    agent.api.put("/v1/var/nomad/jobs/app", {"Items": {"password": "old"}})
    agent.submit(job(task(script, SECRET), restarts(3, delay="12s")))
    (alloc,) = agent.running("app")
    crash(alloc)
    wait_for(lambda: state(agent, alloc)["State"] == "pending", "restart delay")

    agent.api.put("/v1/var/nomad/jobs/app", {"Items": {"password": "new"}})
    wait_for(lambda: len(lines(seen)) > 1 or agent.allocs("app", "failed"), "end of the delay")
    assert not agent.allocs("app", "failed")
    assert lines(seen) == ["old", "new"]
    assert [a["ID"] for a in agent.running("app")] == [alloc["ID"]]


def test_a_rolling_update_goes_on_after_a_server_crash(lab):
    server = lab.agent("server", client=False)
    lab.agent("n1", server=False, join=server)

    def release(number, healthy_after):
        update = f'update {{\n max_parallel = 1\n min_healthy_time = "{healthy_after}"\n}}'
        return job("count = 3", update, task(f"RELEASE={number} exec sleep 3600"))

    def deployment():
        return server.api.get("/v1/job/app/deployment") or {"Status": None}

    server.submit(release(1, "1s"))
    old = server.running("app", 3)
    wait_for(lambda: deployment()["Status"] == "successful", "first deployment")
    server.submit(release(2, "3s"))
    wait_for(lambda: any(a["JobVersion"] for a in server.allocs("app", "running")), "first step")
    interrupted = deployment()
    assert interrupted["Status"] == "running"

    server.restart(signal.SIGKILL)
    wait_for(lambda: deployment()["Status"] == "successful", "end of the deployment", 120)
    assert deployment()["ID"] == interrupted["ID"]
    assert [(a["JobVersion"], len(pids(a))) for a in server.running("app", 3)] == [(1, 1)] * 3
    assert not any(pids(a) for a in old)
    assert len(server.allocs("app")) == 6


@pytest.mark.parametrize("adopted", [False, True], ids=["same_agent", "restarted_agent"])
def test_stopping_a_job_leaves_no_process(lab, adopted):
    agent = node(lab)
    daemon = "(setsid sleep 3600 </dev/null >/dev/null 2>&1 &)"
    script = f"trap '' TERM INT; {daemon}; sleep 3600 & exec sleep 3600"
    agent.submit(job(task(script, 'kill_timeout = "1s"')))
    (alloc,) = agent.running("app")
    wait_for(lambda: len(pids(alloc)) == 3, "task, child and daemon")
    if adopted:
        agent.restart(signal.SIGKILL)

    agent.api.delete("/v1/job/app")
    wait_for(lambda: agent.allocs("app", "complete"), "stopped allocation")
    wait_for(lambda: not pids(alloc), "end of every process", 10)


@pytest.mark.parametrize("provider", ["nomad", "consul"])
def test_a_service_is_deregistered_when_its_last_task_has_died(lab, provider):
    consul = lab.consul() if provider == "consul" else None
    agent = node(lab, consul=consul)

    def registered(name):
        if consul:
            return consul.api.get(f"/v1/catalog/service/{name}")
        return agent.api.get(f"/v1/service/{name}")

    fragile = restarts(0), NO_RESCHEDULE
    for name in ("watched", "unwatched"):
        service = f'service {{\n name = "{name}"\n provider = "{provider}"\n}}'
        agent.submit(job(service, ANY_CONSUL if consul else "", task(), *fragile, name=name))
    wait_for(lambda: registered("watched") and registered("unwatched"), "registrations")
    (watched,), (unwatched,) = agent.running("watched"), agent.running("unwatched")

    crash(watched)
    wait_for(lambda: not registered("watched"), "deregistration")
    assert registered("unwatched")

    agent.stop(signal.SIGKILL)
    crash(unwatched)
    agent.start()
    wait_for(lambda: not registered("unwatched"), "deregistration by the next agent", 45)
    holds(lambda: not registered("watched") and not registered("unwatched"), "deregistration", 3)


@pytest.mark.beyond("Nomad mounts no tmpfs after a reboot")
@pytest.mark.parametrize("alone", [True, False], ids=["only_machine", "with_a_server"])
def test_after_a_reboot_the_task_returns_with_an_empty_tmpfs_for_secrets(lab, alone):
    agent, seen = lab.agent() if alone else node(lab), lab.root / "seen"
    look = "echo $(stat -f -c %T $NOMAD_SECRETS_DIR) $(ls -I api.sock $NOMAD_SECRETS_DIR)"
    keep = "echo hunter$((1+1)) > $NOMAD_SECRETS_DIR/password"
    agent.submit(job(task(f"{look} >> {seen}; {keep}; exec sleep 3600")))
    (alloc,) = agent.running("app")
    wait_for(lambda: pids(alloc), "task process")

    agent.reboot()
    wait_for(lambda: len(lines(seen)) == 2 and pids(alloc), "task after the reboot", 120)
    assert lines(seen) == ["tmpfs", "tmpfs"]
    assert [a["ID"] for a in agent.running("app")] == [alloc["ID"]]
    agent.power_off()
    on_disk = [path for path in agent.data_dir.rglob("*") if path.is_file()]
    assert not [path for path in on_disk if b"hunter2" in path.read_bytes()]


@pytest.mark.beyond("Nomad makes up for the launch that the snapshot does not know")
def test_a_restore_does_not_repeat_a_periodic_launch(lab):
    agent, runs = lab.agent(server_config='heartbeat_grace = "5m"'), lab.root / "runs"
    at = time.gmtime(time.time() + 25)
    daily = f'periodic {{\n crons = ["{at.tm_sec} {at.tm_min} {at.tm_hour} * * * *"]\n}}'
    group = f'group "g" {{\n{task(f"echo $NOMAD_JOB_ID >> {runs}")}\n}}'
    agent.submit(f'job "nightly" {{\n type = "batch"\n{daily}\n{group}\n}}')
    snapshot = agent.api.raw("GET", "/v1/operator/snapshot")[2]
    assert not lines(runs)
    wait_for(lambda: lines(runs), "launch", 120)
    time.sleep(5)
    agent.api.put("/v1/operator/snapshot", snapshot)
    holds(lambda: len(lines(runs)) == 1, "one run for the day", 80, 0.5)
