"""The handlers of a shim's three requests. Each runs in a thread until its process has ended."""

import contextlib
import errno
import fcntl
import os
import select
import signal
import time
from collections.abc import Callable, Iterator, Sequence

from steppe.supervisor import exits, processes
from steppe.supervisor.launch import (
    STREAMS,
    UNKNOWN_STATUS,
    ExitRecord,
    LaunchDirectory,
    StartRecord,
)
from steppe.supervisor.output import OutputCopier
from steppe.supervisor.reaper import ChildWatch, Reaper
from steppe.supervisor.requests import LogSettings, Program
from steppe.supervisor.spawn import spawn
from steppe.supervisor.witness import Witness

_ADOPTED_POLL_MS = 100
_RUNTIME_SECONDS = 60


class NotStarted(Exception):
    """The process could not be started, and the error has been sent to the agent."""


def run_task(
    agent: int,
    lifeline: int,
    reaper: Reaper,
    witness: Witness,
    launch: LaunchDirectory,
    program: Program,
    logs: LogSettings | None,
) -> None:
    """Starts a task, copies its output until it exits, and records its exit status."""
    started_after_sigterm = witness.saw_sigterm()

    def save_exit(pid: int, status: int) -> None:
        exits.save_exit(launch, pid, status, witness.saw_sigterm() and not started_after_sigterm)

    with contextlib.closing(OutputCopier()) as output:
        with contextlib.ExitStack() as running:
            with _reporting_start(agent), contextlib.ExitStack() as theirs:
                watch = running.enter_context(reaper.watch(program.mark, save_exit))
                stdio = [_closed_by(theirs, os.open(os.devnull, os.O_RDWR))] * 3
                if logs:
                    stdio[1:] = [
                        _closed_by(theirs, output.create(launch, logs, s)) for s in STREAMS
                    ]
                _start_task(reaper, watch, launch, program, stdio, lifeline)
            output.copy_until(watch.ready_fd)
        output.drain()
        assert watch.status is not None
        # Record it before the logs are closed, since closing can fail on a full network disk.
        launch.record_result(launch.read_exit() or ExitRecord(time.time_ns(), watch.status))


def adopt_task(
    agent: int, lifeline: int, witness: Witness, launch: LaunchDirectory, logs: LogSettings | None
) -> None:
    """Takes over a task whose shim was killed, unless another shim has got there first."""
    with contextlib.closing(OutputCopier()) as output:
        with _reporting_start(agent):
            is_ours = _try_lock(lifeline) and not launch.read_result()
            if not is_ours or not (start := launch.read_start()):
                return
            if logs:
                for stream in STREAMS:
                    output.attach(launch, logs, stream)
        ended = _follow_adopted(output, witness, launch, start)
        processes.kill_all(lambda: processes.marked(launch.directory))
        output.drain()
        launch.record_result(ended)


def run_command(agent: int, reaper: Reaper, program: Program, stdio: Sequence[int]) -> None:
    """Runs an `alloc exec` command. Unlike a task, it is killed when the agent hangs up."""
    with reaper.watch(program.mark) as watch:
        with _reporting_start(agent):
            _start(reaper, watch, program, stdio)
        select.select([agent, watch.ready_fd], [], [])
        status = watch.status
        if program.mark:  # a container's orphans are not reparented to the shim
            processes.kill_all(lambda: processes.marked(program.mark))
        if status is None:
            processes.kill_all(lambda: processes.descendants([processes.identify(os.getpid())]))
    if status is not None:
        _send_line(agent, str(status))


def send_error(agent: int, error: OSError) -> None:
    place = f"cannot open {error.filename}: " if error.filename else ""
    _send_line(agent, f"{error.errno or errno.EIO} {place}{error.strerror or error}")


def _start_task(
    reaper: Reaper,
    watch: ChildWatch,
    launch: LaunchDirectory,
    program: Program,
    stdio: Sequence[int],
    lifeline: int,
) -> None:
    try:
        record = launch.prepare_start(is_runtime=bool(program.pid_file))
        _start(reaper, watch, program, stdio, record, [lifeline])
        if program.pid_file:
            launch.record_container_start(watch.pid)
    except OSError:
        launch.undo_start()
        raise


def _start(
    reaper: Reaper,
    watch: ChildWatch,
    program: Program,
    stdio: Sequence[int],
    before_exec: Callable[[], None] = lambda: None,
    held: Sequence[int] = (),
) -> None:
    """Starts and watches the program, or for an OCI runtime the process that it leaves behind."""
    pid = spawn(program, stdio, before_exec, held)
    if program.pid_file:
        reaper.follow(watch, pid, is_final=False)
        if (status := watch.wait(_RUNTIME_SECONDS)) is None:
            os.kill(pid, signal.SIGKILL)
            raise OSError(errno.ETIMEDOUT, f"{program.path} hung for {_RUNTIME_SECONDS} seconds")
        if status:
            raise OSError(errno.EIO, f"{program.path} failed")
        with open(program.pid_file, "rb") as file:  # noqa: PTH123
            pid = int(file.read())
    reaper.follow(watch, pid)


def _follow_adopted(
    output: OutputCopier, witness: Witness, launch: LaunchDirectory, start: StartRecord
) -> ExitRecord:
    """Copies the output of a task that is not our child until it ends, and finds out how it did."""
    with exits.pidfd_of(start.task) as pidfd:
        if pidfd is not None:
            output.copy_until(pidfd)
        while start.is_running():  # before Linux 5.3
            output.copy(_ADOPTED_POLL_MS)
        saw_sigterm = witness.saw_sigterm()
        status = exits.foreign_status(start.task, pidfd)
    if saved := launch.read_exit():  # by the old shim or by its launcher
        return saved
    status = UNKNOWN_STATUS if status is None else status
    launch.record_exit(ended := exits.exit_record(launch, start.task, status, saw_sigterm))
    return ended


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _closed_by(stack: contextlib.ExitStack, descriptor: int) -> int:
    stack.callback(os.close, descriptor)
    return descriptor


@contextlib.contextmanager
def _reporting_start(agent: int) -> Iterator[None]:
    """Sends the agent the first line of the answer: empty, or the OSError that the block raised."""
    try:
        yield
    except OSError as error:
        send_error(agent, error)
        raise NotStarted from error
    _send_line(agent, "")


def _send_line(agent: int, line: str) -> None:
    # The agent may be gone. The next one reads the launch's directory.
    with contextlib.suppress(ConnectionError):
        os.write(agent, os.fsencode(line.replace("\n", " ") + "\n"))
