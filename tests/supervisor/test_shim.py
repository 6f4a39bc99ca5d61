"""Tasks outlive the agent, the launcher and even their shim."""

import asyncio
import contextlib
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil
import pytest

import steppe
from steppe.drivers import open_files
from steppe.drivers.driver import Running, Vanished
from steppe.model.errors import Invalid, Unavailable
from steppe.model.resources import LogConfig
from steppe.model.time import MINUTE
from steppe.supervisor import processes
from steppe.supervisor.shim import MAX_TASKS
from tests.drivers.bench import IDLE, in_event_loop, is_alive, until


def after(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


def shim_of(bench, launch_id="l1"):
    return bench.launch(launch_id).read_start().shim


async def kill(process):
    process.send_signal(signal.SIGKILL)
    await until(lambda: not process.is_alive())


def test_the_supervisor_needs_only_the_standard_library():
    source = str(Path(steppe.__file__).parents[1])
    code = f"import sys; sys.path.append({source!r}); import steppe.supervisor.launcher"
    subprocess.run([sys.executable, "-I", "-S", "-c", code], check=True)


@in_event_loop
async def test_a_launch_id_runs_once(bench):
    await asyncio.gather(*(bench.start("echo run") for _ in range(5)))
    first = await bench.driver.wait("l1")
    await bench.restart_agent()
    assert await bench.run("echo run") == first
    assert bench.log() == "run\n"


@pytest.mark.parametrize("turns", range(1, 8))
@in_event_loop
async def test_an_interrupted_start_runs_once_when_repeated(bench, turns):
    starting = asyncio.create_task(bench.start("echo run"))
    for _ in range(turns):
        await asyncio.sleep(0)
    starting.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await starting
    assert (await bench.run("echo run")).exit_code == 0
    assert bench.log() == "run\n"


@in_event_loop
async def test_a_burst_of_launches_keeps_each_result_apart(bench):
    results = await asyncio.gather(*(bench.run(f"exit {n}", f"l{n}") for n in range(40)))
    assert [result.exit_code for result in results] == list(range(40))


@in_event_loop
async def test_output_and_exit_code_are_kept_while_no_agent_runs(bench):
    await bench.start(f"{after('go')}; seq 100000; exit 7")
    await bench.restart_agent()
    bench.touch("go")
    await until(lambda: not bench.launch().read_start().shim.is_alive())
    assert (await bench.driver.look_up("l1")).exit_code == 7
    assert bench.log().split() == [str(n + 1) for n in range(100000)]


@in_event_loop
async def test_a_task_inherits_no_signal_handling_and_no_descriptor(bench):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGCHLD])
    try:
        await bench.run(config={"command": "grep", "args": ["Sig[BI]", "/proc/self/status"]})
    finally:
        signal.signal(signal.SIGHUP, before)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1, signal.SIGCHLD])
    ordinary_signals = 2**31 - 1  # the C library keeps the next two for itself
    assert [int(mask, 16) & ordinary_signals for mask in bench.log().split()[1::2]] == [0, 0]
    await bench.run("ls /proc/$$/fd; true", "l2")
    assert bench.log().split()[4:] == ["0", "1", "2"]


@in_event_loop
async def test_a_task_that_exits_takes_its_daemons_with_it(bench):
    await bench.run("(env -i setsid sleep 600 & echo $!)")
    assert not is_alive(int(bench.log()))


@in_event_loop
async def test_a_task_that_exits_leaves_the_daemons_of_others(bench):
    daemon = "(env -i setsid sleep 600 & echo $!)"
    await bench.start(f"{daemon}; {IDLE}", "elder")
    await bench.words(1)
    await bench.start(f"{daemon}; {after('go')}")
    await bench.words(2)
    await bench.start(f"{daemon}; {IDLE}", "younger")
    pids = [int(pid) for pid in await bench.words(3)]
    assert shim_of(bench, "elder") == shim_of(bench) == shim_of(bench, "younger")
    bench.touch("go")
    await bench.driver.wait("l1")
    assert [is_alive(pid) for pid in pids] == [True, False, True]


@in_event_loop
async def test_a_daemon_without_any_mark_goes_with_the_last_task_that_could_have_left_it(bench):
    await bench.start(IDLE, "elder")
    await bench.run("(env -i bash -c 'ulimit -x unlimited; setsid sleep 600 & echo $!')")
    assert is_alive(pid := int(bench.log()))
    await bench.driver.stop("elder", "SIGKILL", 0)
    assert not is_alive(pid)


@in_event_loop
async def test_a_flood_and_a_stuck_disk_hold_up_no_other_task(bench):
    flood = {"command": "/bin/sh", "args": ["-c", "exec yes >&2"]}
    await bench.start("", "flood", config=flood, logs=LogConfig(max_files=1, max_file_size_mb=1))
    await bench.start(f"{after('go')}; exit 3", "stuck")
    (result := bench.state / "stuck/result").unlink()
    os.mkfifo(result)  # opening it blocks, as a write to a dead disk does
    bench.touch("go")
    await until(lambda: not bench.launch("stuck").read_start().task.is_alive())

    assert (await bench.run("echo heard; exit 7")).exit_code == 7
    assert bench.log() == "heard\n"
    assert shim_of(bench, "flood") == shim_of(bench, "stuck") == shim_of(bench)
    pipe = result.rename(bench.state / "stuck/pipe")
    result.touch()  # before the shim goes on, since it opens this again to sync it
    reading = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    await bench.driver.wait("stuck")
    os.close(reading)


@in_event_loop
async def test_a_new_agent_has_its_own_shim_and_the_old_one_ends_with_its_tasks(bench):
    await bench.start(f"{after('go')}; exit 7")
    await bench.restart_agent()
    await bench.start(IDLE, "l2")
    assert shim_of(bench) != shim_of(bench, "l2")
    bench.touch("go")
    assert (await bench.driver.wait("l1")).exit_code == 7
    await until(lambda: not shim_of(bench).is_alive())


@in_event_loop
async def test_a_full_shim_takes_no_more_and_its_tasks_inherit_no_descriptors(bench):
    nap = {"command": "sleep", "args": ["600"]}
    for number in range(MAX_TASKS + 2):
        await bench.start("", f"l{number}", config=nap)
    shims = [shim_of(bench, f"l{number}") for number in range(MAX_TASKS + 2)]
    assert shims[0] == shims[MAX_TASKS - 1] != shims[-1]
    last = psutil.Process(bench.launch(f"l{MAX_TASKS - 1}").read_start().task.pid)
    await until(lambda: last.num_fds() == 3)


@in_event_loop
async def test_a_shim_keeps_nothing_of_ended_tasks(bench):
    await bench.run("echo first")
    shim = psutil.Process(shim_of(bench).pid)
    await until(lambda: shim.num_threads() == 1)
    before = shim.num_fds()
    await bench.run("echo second", "l2")
    with pytest.raises(Invalid, match="cannot enter"):
        await bench.run("", "l3", config={"command": "true", "work_dir": "/nowhere"})
    await until(lambda: shim.num_threads() == 1 and not shim.children())
    assert shim.num_fds() == before


@in_event_loop
async def test_a_task_has_the_limit_on_open_files_that_the_agent_was_given(bench):
    with mock.patch.object(open_files, "FOR_TASKS", 200):
        await bench.run("ulimit -Sn; ulimit -Hn")
    assert bench.log().split() == ["200", str(resource.getrlimit(resource.RLIMIT_NOFILE)[1])]


@in_event_loop
async def test_killing_the_launcher_harms_nothing(bench):
    await bench.start(f"{after('go')}; exit 7")
    launcher = psutil.Process(bench.launch().read_start().shim.pid).parent()
    assert launcher.name() == "steppe-launcher"
    launcher.kill()
    await until(lambda: not is_alive(launcher.pid))
    assert (await bench.run("touch go", "l2")).exit_code == 0
    assert (await bench.driver.wait("l1")).exit_code == 7


@in_event_loop
async def test_a_task_and_its_output_survive_its_shim(bench):
    daemon = "(env -i setsid sleep 600 & echo $!)"
    await bench.start(f"{daemon}; {after('go')}; echo unkept; touch said; seq 50000; {IDLE}")
    (daemon_pid,) = await bench.words(1)
    await bench.restart_agent()
    await kill(bench.launch().read_start().shim)
    bench.touch("go")
    await until((bench.directories.task / "said").exists)

    assert isinstance(await bench.driver.look_up("l1"), Running)
    assert (await bench.words(50002))[1:] == ["unkept", *(str(n + 1) for n in range(50000))]
    assert (await bench.driver.measure("l1")).memory_stats.rss > 0
    result = await bench.driver.stop("l1", "", MINUTE)
    assert (result.exit_code, result.exit_unknown) == (130, False)
    assert not is_alive(int(daemon_pid))


@in_event_loop
async def test_a_waiting_agent_replaces_a_killed_shim_at_once(bench):
    for launch_id in ("l1", "l2", "l3"):
        await bench.start(f"{after('go')}; yes | head -n 50000", launch_id)
    waiting = asyncio.gather(*map(bench.driver.wait, ("l1", "l2", "l3")))
    await kill(bench.launch().read_start().shim)
    assert not waiting.done()
    bench.touch("go")
    await waiting
    assert bench.log().count("y") == 3 * 50000


@in_event_loop
async def test_a_task_that_went_with_its_shim_has_its_true_code(bench):
    await bench.start(f"(setsid sleep 600 & echo $!); {IDLE}")
    (daemon_pid,) = await bench.words(1)
    start = bench.launch().read_start()
    await kill(start.shim)
    await kill(start.task)
    assert (await bench.run("echo again")).signal == signal.SIGKILL
    assert not is_alive(int(daemon_pid))
    assert "again" not in bench.log()


@pytest.mark.parametrize(("boot", "ticks"), [("another-boot", 0), (processes.boot_id(), -1)])
@in_event_loop
async def test_a_reused_pid_is_not_taken_for_the_task(bench, boot, ticks):
    await bench.start(IDLE, "bystander")
    bystander = bench.launch("bystander").read_start().task
    (directory := bench.state / "l1").mkdir()
    os.mkfifo(directory / "lifeline")
    who = f"{bystander.pid} {bystander.start_ticks + ticks}"
    (directory / "started").write_text(f"1 0 {boot} {who} {who}")
    ended = await bench.driver.stop("l1", "SIGKILL", 0)
    assert ended == Vanished() if boot == "another-boot" else ended.exit_unknown
    assert bystander.is_alive()


@in_event_loop
async def test_a_result_says_whether_the_machine_has_rebooted_since(bench):
    assert not (await bench.run("exit 7")).before_reboot
    started = bench.state / "l1/started"
    started.write_text(started.read_text().replace(processes.boot_id(), "another-boot"))
    result = await bench.driver.look_up("l1")
    assert (result.exit_code, result.before_reboot) == (7, True)


@in_event_loop
async def test_a_task_does_not_inherit_the_agents_oom_score_adj(bench):
    own = Path("/proc/self/oom_score_adj")
    if int(before := own.read_text()) > 0:
        pytest.skip("it may not be lowered here")
    own.write_text("1")
    try:
        await bench.run(f"cat {own}")
    finally:
        own.write_text(before)
    assert bench.log() == "0\n"


@in_event_loop
async def test_a_record_from_a_newer_version_is_unknown_and_not_gone(bench):
    (directory := bench.state / "l1").mkdir(parents=True)
    (directory / "started").write_text("2 something new")
    with pytest.raises(Unavailable, match="newer version"):
        await bench.driver.look_up("l1")
    (directory / "started").unlink()


@in_event_loop
async def test_logs_rotate_by_the_tasks_settings(bench):
    await bench.run("seq -f %099g 45000", logs=LogConfig(max_files=2, max_file_size_mb=1))
    kept = sorted(bench.directories.logs.glob("main.stdout.*"))
    assert [path.name for path in kept] == ["main.stdout.3", "main.stdout.4"]
    numbers = [int(line) for path in kept for line in path.read_text().split()]
    assert numbers == list(range(numbers[0], 45001))


@in_event_loop
async def test_a_start_on_a_stuck_disk_does_not_hide_the_end_of_another_task(bench):
    await bench.start(f"{after('go')}; exit 7")
    shim = psutil.Process(shim_of(bench).pid)
    (bench.state / "stuck").mkdir()
    os.mkfifo(result := bench.state / "stuck/result")  # opening it blocks
    starting = asyncio.create_task(bench.start(IDLE, "stuck"))
    await until(lambda: len(shim.children()) == 2)
    bench.touch("go")
    try:
        assert (await asyncio.wait_for(bench.driver.wait("l1"), 20)).exit_code == 7
    finally:
        reading = os.open(result, os.O_RDONLY | os.O_NONBLOCK)
        result.unlink()
        await starting
        os.close(reading)
