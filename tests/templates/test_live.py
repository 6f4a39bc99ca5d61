"""Templates on a real agent, with real tasks."""

import contextlib
import json
import signal
import sys

import pytest

from tests.live import LiveAgent, wait_for
from tests.templates.jobs import OUT, block, colour, template

IDLE = "while :; do sleep 0.1; done"
ON_SIGNAL = f"trap 'cat local/conf >> {OUT}' HUP; cat local/conf >> {OUT}; {IDLE}"
PROMPT = 'client { template { wait { min = "0s", max = "0s" } } }'


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with LiveAgent(tmp_path_factory.mktemp("agent"), config=PROMPT) as running:
        yield running


class Job:
    """One task, whose variable has the job's name."""

    def __init__(self, agent, name, script, *nested, paint="red", server=None):
        self.agent, self.name, self.server = agent, name, server or agent
        if paint:
            self.paint(paint)
        config = block("config", command="/bin/sh", args=["-c", script])
        task = block('task "main"', config, *nested, driver="raw_exec")
        once = block("reschedule", attempts=0, unlimited=False)
        self.server.submit(block(f'job "{name}"', block('group "g"', once, task)))
        self.id = wait_for(lambda: self.server.allocs(name), "placement")[0]["ID"]
        self.root = agent.data_dir / "alloc" / self.id

    def paint(self, colour):
        self.server.put(f"/v1/var/{self.name}", {"Items": {"colour": colour}})

    def state(self):
        return (self.server.allocs(self.name)[0]["TaskStates"] or {}).get("main", {})

    def shows(self, *words, path="alloc/out"):
        wait_for(lambda: (self.root / path).read_text().split() == list(words), f"{words}")

    def told(self, text):
        events = lambda: [each["DisplayMessage"] for each in self.state().get("Events", ())]  # noqa: E731
        wait_for(lambda: any(text in each for each in events()), f'event "{text}"')

    def fails(self, text):
        self.told(text)
        wait_for(lambda: self.state()["Failed"] and self.state()["State"] == "dead", "failure")

    def restart(self):
        self.agent.put(f"/v1/client/allocation/{self.id}/restart", {})


def test_it_says_what_it_waits_for_and_its_environment_reaches_exec(agent):
    env = template("C=" + colour("waits"), destination="${NOMAD_SECRETS_DIR}/env", env=True)
    job = Job(agent, "waits", IDLE, env, paint="")
    job.told("Missing: nomad.var.block(waits@default.global)")
    job.paint("red")
    agent.running("waits")
    assert agent.cli("alloc", "exec", job.id, "sh", "-c", "echo $C").stdout == "red\n"


def test_bad_data_leaves_a_running_task_its_last_good_file(agent):
    data = '{{ with nomadVar "bad" }}{{ parseInt .colour }}{{ end }}'
    job = Job(agent, "bad", f"echo $(cat local/conf) >> {OUT}; {IDLE}", template(data), paint="1")
    job.shows("1")
    job.paint("hush")
    job.told('Template failed: "local/conf": line 1: error calling parseInt')
    job.restart()
    job.shows("1", "1")
    agent.raw("DELETE", "/v1/var/bad")
    job.told("Missing")
    job.paint("2")
    job.shows("1", "1", "2")
    assert "hush" not in json.dumps(job.state())


def test_a_job_is_degraded_for_just_as_long_as_its_data_is_missing(start_agent):
    agent = start_agent(config=PROMPT)
    job = Job(agent, "gap", IDLE, template(colour("gap")))
    agent.running("gap")

    def is_blamed():
        return "Missing" in agent.get("/v1/job/gap/health")["Cause"]

    for restart in False, True:
        agent.raw("DELETE", "/v1/var/gap")
        wait_for(is_blamed, "its cause")
        if restart:
            agent.stop()
            agent.start()
            assert is_blamed()
        job.paint("red")  # as before, so nothing else happens to the task
        wait_for(lambda: not is_blamed(), "its recovery")
    assert job.state()["Restarts"] == 0


def test_files_that_change_together_cost_one_restart_and_once_stays(agent):
    modes = {"a": {}, "b": {}, "c": {"change_mode": "noop"}, "d": {"once": True}}
    templates = [template(colour("many"), destination=f"local/{n}", **m) for n, m in modes.items()]
    job = Job(agent, "many", f"cat local/? >> {OUT}; {IDLE}", *templates)
    job.shows(*["red"] * 4)
    job.paint("blue")
    job.shows(*["red"] * 4, "blue", "blue", "blue", "red")
    wait_for(lambda: job.state()["Restarts"] == 1, "one restart")


@pytest.mark.parametrize("again", [False, True])
def test_a_restart_renders_again_only_if_asked(agent, again):
    script = f"cat local/conf >> {OUT}; echo edited > local/conf; {IDLE}"
    policy = block("restart", render_templates=again)
    job = Job(agent, f"again-{again}", script, template("{{ 1 }}\n"), policy)
    job.shows("edited", path="main/local/conf")
    agent.running(job.name)
    job.restart()
    job.shows("1", "1" if again else "edited")


def test_a_source_and_a_watched_file_may_come_from_earlier_templates(agent):
    templates = (
        template(colour("chain"), destination="local/colour", change_mode="noop"),
        template('{{ file "local/colour" }}', destination="tpl", left_delimiter="[["),
        template("", source="tpl", change_mode="signal"),
    )
    job = Job(agent, "chain", ON_SIGNAL, *templates)
    job.shows("red")
    job.paint("blue")
    job.shows("red", "blue")


def test_wait_holds_a_change_back(agent):
    held = template(colour("held"), block("wait", min="1h", max="1h"), destination="local/held")
    job = Job(agent, "held", ON_SIGNAL, held, template(colour("held"), change_mode="signal"))
    job.shows("red")
    job.paint("blue")
    job.shows("red", "blue")
    job.shows("red", path="main/local/held")


@pytest.mark.parametrize(
    ("name", "script", "timeout", "cause"),
    [
        ("exits", "exit 3", "1m", "exited with code 3"),
        ("hangs", "sleep 99", "1s", "did not finish within 1s"),
    ],
)
def test_a_change_script_can_fail_its_task(agent, name, script, timeout, cause):
    hook = block(
        "change_script", command="sh", args=["-c", script], timeout=timeout, fail_on_error=True
    )
    job = Job(agent, name, IDLE, template(colour(name), hook, change_mode="script"))
    agent.running(name)
    job.paint("blue")
    job.fails(cause)


REFUSED = {
    "syntax": (template("{{ if }}"), 'Template failed: "local/conf": line 1'),
    "consul": (template("{{ peerings }}"), "peerings: Steppe does not have this one"),
    "denied": (template('{{ executeTemplate "a" }}'), "function_denylist"),
    "env": (template("no equals", env=True), "line 1 of its output"),
    "no-source": (template("", source="local/none"), "no such file"),
    "directory": (template("a", destination="local"), "is a directory"),
    "host-source": (template("", source="/dev/null"), "disable_file_sandbox"),
    "up-to-read": (template('{{ file "../../x" }}'), "escapes"),
    "up-to-write": (template("a", destination="${NOMAD_ALLOC_DIR}/../../x"), "escapes"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_fault_before_the_first_launch_fails_the_task_and_is_named(agent, case):
    faulty, cause = REFUSED[case]
    Job(agent, case, IDLE, faulty).fails(cause)


def test_through_agent_restarts_a_change_is_acted_on_and_nothing_else_is(start_agent, tmp_path):
    server = start_agent("server", client=False)
    settings = PROMPT + "\nclient { template { disable_file_sandbox = true } }"
    node = start_agent("node", server=False, join=server, config=settings)
    (host_file := tmp_path / "host.tpl").write_text("{{ sprig_randInt 0 999999999 }}" + colour("a"))
    salted = template("", source=str(host_file), destination="local/salted")
    signalled = template(colour("b"), change_mode="signal")
    still = Job(node, "a", f"echo started >> {OUT}; {IDLE}", salted, server=server)
    missed = Job(node, "b", ON_SIGNAL, signalled, server=server)
    missed.shows("red")
    still.shows("started")
    before = (still.root / "main/local/salted").read_text()

    node.stop(signal.SIGKILL)
    missed.paint("blue")
    node.start()
    missed.shows("red", "blue")
    assert (still.root / "main/local/salted").read_text() == before
    assert still.state()["Restarts"] == 0

    server.stop()
    still.restart()
    still.shows("started", "started")


DIES_AFTER_WRITING = """
import os, runpy, sys
from steppe.client.allocdir.directories import AllocDirectories

write = AllocDirectories.write
AllocDirectories.write = lambda *given, **named: (write(*given, **named), os._exit(9))
sys.argv = sys.argv[3:]
runpy.run_module("steppe", run_name="__main__")
"""


def test_an_agent_that_dies_between_writing_and_acting_leaves_that_to_the_next(start_agent):
    agent = start_agent(config=PROMPT)
    job = Job(agent, "app", ON_SIGNAL, template(colour("app"), change_mode="signal", splay="50ms"))
    job.shows("red")
    agent.stop()
    agent.start(prefix=[sys.executable, "-c", DIES_AFTER_WRITING])
    with contextlib.suppress(OSError):  # it may die before it has replied
        job.paint("blue")
    assert agent.process.wait(60) == 9
    job.shows("blue", path="main/local/conf")
    job.shows("red")
    agent.start()
    job.shows("red", "blue")
