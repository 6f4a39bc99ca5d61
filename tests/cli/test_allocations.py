import os
import re
import signal
import subprocess

import pytest

from tests.cli.jobs import fact, job, shell_task
from tests.cli.terminal import Terminal
from tests.live import STEPPE, wait_for

TALK = "trap 'echo poked; echo ouch >&2' USR1; seq 300; echo oops >&2; while :; do sleep 0.1; done"
ACTION = 'action "greet" {\ncommand = "/bin/echo"\nargs = ["hello", "there"]\n}'


@pytest.fixture(scope="module")
def alloc(agent):
    agent.submit(job("talker", TALK, group='network {\nport "http" {}\n}', task=ACTION))
    [found] = agent.running("talker")
    path = f"/v1/client/fs/logs/{found['ID']}?task=main&type=stderr&plain=true"
    wait_for(lambda: b"oops" in agent.raw("GET", path)[2], "output")
    return found["ID"][:8]


def spawn(agent, *argv, stdout=subprocess.PIPE):
    pipes = {"stdout": stdout, "stderr": subprocess.PIPE}
    return subprocess.Popen([*STEPPE, *argv], env={"NOMAD_ADDR": agent.address}, **pipes)


def test_status(cli, alloc):
    shown = cli("alloc", "status", "-stats", "-verbose", alloc).out
    assert 'Task "main" is "running"' in shown and "Memory Stats" in shown
    assert re.search(r"^http +[\d.]+:\d+$", shown, re.M)
    assert re.search(r"^main +running +Started", cli("alloc", "status", "-short", alloc).out, re.M)
    assert fact(cli("status", alloc).out, "Job ID") == "talker"
    assert cli("alloc", "status", "-t={{.TaskGroup}}", alloc).out == "app\n"
    assert 'no allocation matches "zz"' in cli("alloc", "status", "zz", code=1).err


def test_logs_and_files(cli, alloc):
    whole = "".join(f"{number}\n" for number in range(1, 301))
    assert cli("alloc", "logs", alloc).out == whole
    assert cli("alloc", "logs", "-stderr", "-job", "talker", "main").out == "oops\n"
    assert cli("alloc", "logs", "-tail", "-n", "2", alloc).out == "299\n300\n"
    assert cli("alloc", "logs", "-tail", "-c", "3", alloc).out == "00\n"
    assert re.search(r"^d\S+ .* main/$", cli("alloc", "fs", alloc).out, re.M)
    log = "alloc/logs/main.stdout.0"
    assert cli("alloc", "fs", alloc, log).out == whole
    assert cli("alloc", "fs", "-tail", alloc, log).out == whole[-40:]
    assert cli("alloc", "fs", "-stat", "-json", alloc, log).json["Size"] == len(whole)
    assert "nothing" in cli("alloc", "fs", alloc, "nothing", code=1).err


def test_following_both_streams_until_ctrl_c(cli, agent):
    agent.submit(job("poked", TALK))
    alloc = agent.running("poked")[0]["ID"]
    with spawn(agent, "alloc", "logs", "-f", alloc) as following:
        try:
            assert following.stderr.readline() == b"oops\n"
            assert b"300\n" in following.stdout
            cli("alloc", "signal", "-s", "SIGUSR1", alloc)
            assert following.stdout.readline() == b"poked\n"
            assert following.stderr.readline() == b"ouch\n"
        finally:
            following.send_signal(signal.SIGINT)
        assert (following.wait(60), following.stderr.read()) == (130, b"Interrupted.\n")


@pytest.mark.parametrize("argv", [("logs", "ALLOC"), ("exec", "-i=false", "ALLOC", "yes")])
def test_a_closed_pipe_is_not_a_traceback(agent, alloc, argv):
    unread, pipe = os.pipe()
    os.close(unread)
    words = (alloc if word == "ALLOC" else word for word in argv)
    with spawn(agent, *words, stdout=pipe) as writing:
        os.close(pipe)
        assert (writing.wait(60), writing.stderr.read().count(b"\n")) == (141, 1)


def test_exec_passes_streams_arguments_and_the_exit_code(agent, alloc):
    text, script = "a line\n" * 100_000, 'cat; echo "$0" >&2; exit 3'
    done = agent.cli("exec", alloc, "sh", "-c", script, "-é &?", stdin=text, check=False)
    assert (done.returncode, done.stdout == text, done.stderr) == (3, True, "-é &?\n")


def test_exec_of_a_missing_program_names_it(agent, alloc):
    done = agent.cli("alloc", "exec", alloc, "no-such-program", check=False)
    assert done.returncode and "no-such-program" in done.stderr and "Traceback" not in done.stderr


def test_an_action(agent, cli, alloc):
    assert agent.cli("job", "action", "-job=talker", "greet").stdout == "hello there\n"
    assert 'an action "wave"' in cli("job", "action", "-job=talker", "wave", code=1).err


def test_exec_on_a_terminal(agent, alloc):
    with Terminal(agent, "alloc", "exec", alloc, "sh", size=(31, 97)) as terminal:
        terminal.type("stty size\n")
        terminal.expect("31 97")
        terminal.resize(40, 120)
        terminal.type('until [ "$(stty size)" != "31 97" ]; do sleep 0.05; done; stty size\r')
        terminal.expect("40 120")
        terminal.type("sh -c 'echo $((6 * 7))nd; exec sleep 600'\r")
        terminal.expect("42nd")
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("exit 5\r")
        assert terminal.finish() == 5


@pytest.mark.parametrize(("way", "code"), [("escape", 0), ("signal", 143)])
def test_leaving_a_session_restores_the_terminal(agent, alloc, way, code):
    with Terminal(agent, "exec", alloc, "sh", "-c", "echo ready; exec cat") as terminal:
        terminal.expect("ready")
        terminal.type("~.") if way == "escape" else terminal.process.terminate()
        assert terminal.finish() == code


def test_restarting_one_task_and_stopping_all(cli, agent):
    agent.submit(job("pair", group=shell_task("side", "exec sleep 600")))
    alloc = agent.running("pair")[0]["ID"]

    def tasks(field):
        states = agent.get(f"/v1/allocation/{alloc}")["TaskStates"]
        return {name: state[field] for name, state in states.items()}

    wait_for(lambda: set(tasks("State").values()) == {"running"}, "both tasks")
    assert "(side, main). Name one with -task" in cli("alloc", "logs", alloc, code=1).err
    cli("alloc", "restart", alloc, "side")
    wait_for(lambda: tasks("Restarts") == {"main": 0, "side": 1}, "a restart")
    cli("alloc", "stop", alloc)
    assert agent.running("pair")[0]["ID"] != alloc
