"""What a keeper's thread does for one task or command, from its start to its end."""

import contextlib
import errno
import os
import select
import signal
from collections.abc import Callable, Iterator, Sequence

from steppe.supervisor import processes
from steppe.supervisor.children import Children, Watch
from steppe.supervisor.launch import STREAMS, UNKNOWN_STATUS, Launch, Start
from steppe.supervisor.output import Output
from steppe.supervisor.requests import LogSettings, Program
from steppe.supervisor.spawn import spawn

_ADOPTED_POLL_MS = 100
_RUNTIME_SECONDS = 60


class NotStarted(Exception):
    """The agent has been told why."""


def keep_task(
    agent: int,
    lifeline: int,
    children: Children,
    launch: Launch,
    program: Program,
    logs: LogSettings | None,
) -> None:
    with contextlib.closing(Output()) as output:
        with contextlib.ExitStack() as running:
            with _answering(agent), contextlib.ExitStack() as theirs:
                watch = running.enter_context(children.watch(program.mark))
                stdio = [_closed_by(theirs, os.open(os.devnull, os.O_RDWR))] * 3
                if logs:
                    stdio[1:] = [
                        _closed_by(theirs, output.create(launch, logs, s)) for s in STREAMS
                    ]
                _start_task(children, watch, launch, program, stdio, lifeline)
            output.copy_until(watch.bell)
        output.drain()
        assert watch.status is not None
        launch.note_result(watch.status)  # first: closing a log can fail on a full network disk


def adopt_task(agent: int, launch: Launch, logs: LogSettings | None) -> None:
    """Stand in for a keeper that was killed. Only a parent learns an exit code, so that is lost."""
    with contextlib.closing(Output()) as output:
        with _answering(agent):
            start = launch.start()
            if logs:
                for stream in STREAMS:
                    output.attach(launch, logs, stream)
        if start:
            _copy_while_running(output, start)
        processes.kill_all(lambda: processes.marked(launch.directory))
        output.drain()
        launch.note_result(UNKNOWN_STATUS)


def keep_command(agent: int, children: Children, program: Program, stdio: Sequence[int]) -> None:
    """Unlike a task, a command ends when the agent hangs up."""
    with children.watch(program.mark) as watch:
        with _answering(agent):
            _start(children, watch, program, stdio)
        select.select([agent, watch.bell], [], [])
        status = watch.status
        if program.mark:  # a container's orphans do not come to the keeper
            processes.kill_all(lambda: processes.marked(program.mark))
        if status is None:
            processes.kill_all(lambda: processes.descendants([processes.identify(os.getpid())]))
    if status is not None:
        _say(agent, str(status))


def refuse(agent: int, error: OSError) -> None:
    place = f"cannot open {error.filename}: " if error.filename else ""
    _say(agent, f"{error.errno or errno.EIO} {place}{error.strerror or error}")


def _start_task(
    children: Children,
    watch: Watch,
    launch: Launch,
    program: Program,
    stdio: Sequence[int],
    lifeline: int,
) -> None:
    try:
        if program.pid_file:
            _start(children, watch, program, stdio)
            launch.note_start(watch.pid, os.getpid())
        else:
            _start(children, watch, program, stdio, launch.note_own_start, [lifeline])
    except OSError:
        launch.undo_start()
        raise


def _start(
    children: Children,
    watch: Watch,
    program: Program,
    stdio: Sequence[int],
    announce: Callable[[], None] = lambda: None,
    held: Sequence[int] = (),
) -> None:
    """A runtime leaves the real process behind, which is the keeper's child by then."""
    pid = spawn(program, stdio, announce, held)
    if program.pid_file:
        children.follow(watch, pid, for_good=False)
        if (status := watch.wait(_RUNTIME_SECONDS)) is None:
            os.kill(pid, signal.SIGKILL)
            raise OSError(errno.ETIMEDOUT, f"{program.path} hung for {_RUNTIME_SECONDS} seconds")
        if status:
            raise OSError(errno.EIO, f"{program.path} failed")
        with open(program.pid_file, "rb") as file:  # noqa: PTH123
            pid = int(file.read())
    children.follow(watch, pid)


def _copy_while_running(output: Output, start: Start) -> None:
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
def _answering(agent: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        refuse(agent, error)
        raise NotStarted from error
    _say(agent, "")


def _say(agent: int, line: str) -> None:
    with contextlib.suppress(ConnectionError):  # the next agent reads the launch's directory
        os.write(agent, os.fsencode(line.replace("\n", " ") + "\n"))
