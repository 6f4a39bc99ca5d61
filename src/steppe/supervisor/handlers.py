"""The handlers of a shim's three requests. Each runs in a thread until its process has ended."""

import contextlib
import errno
import os
import select
import signal
from collections.abc import Callable, Iterator, Sequence

from steppe.supervisor import processes
from steppe.supervisor.launch import STREAMS, UNKNOWN_STATUS, LaunchDirectory, StartRecord
from steppe.supervisor.output import OutputCopier
from steppe.supervisor.reaper import ChildWatch, Reaper
from steppe.supervisor.requests import LogSettings, Program
from steppe.supervisor.spawn import spawn

_ADOPTED_POLL_MS = 100
_RUNTIME_SECONDS = 60


class NotStarted(Exception):
    """The process could not be started, and the error has been sent to the agent."""


def run_task(
    agent: int,
    lifeline: int,
    reaper: Reaper,
    launch: LaunchDirectory,
    program: Program,
    logs: LogSettings | None,
) -> None:
    """Starts a task, copies its output until it exits, and records its exit status."""
    with contextlib.closing(OutputCopier()) as output:
        with contextlib.ExitStack() as running:
            with _reporting_start(agent), contextlib.ExitStack() as theirs:
                watch = running.enter_context(reaper.watch(program.mark))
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
        launch.record_result(watch.status)


def adopt_task(agent: int, launch: LaunchDirectory, logs: LogSettings | None) -> None:
    """Takes over a task whose shim was killed. Its exit code is lost: only a parent learns that."""
    with contextlib.closing(OutputCopier()) as output:
        with _reporting_start(agent):
            start = launch.read_start()
            if logs:
                for stream in STREAMS:
                    output.attach(launch, logs, stream)
        if start:
            _copy_while_running(output, start)
        processes.kill_all(lambda: processes.marked(launch.directory))
        output.drain()
        launch.record_result(UNKNOWN_STATUS)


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
        if program.pid_file:
            _start(reaper, watch, program, stdio)
            launch.record_start(watch.pid, os.getpid())
        else:
            _start(reaper, watch, program, stdio, launch.record_own_start, [lifeline])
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


def _copy_while_running(output: OutputCopier, start: StartRecord) -> None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        handle = _closed_by(stack, os.pidfd_open(start.task.pid))
        if start.is_running():
            output.copy_until(handle)
    while start.is_running():  # before Linux 5.3
        output.copy(_ADOPTED_POLL_MS)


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
