"""Starts a task's process: the fork, and the steps between fork and exec."""

import _signal  # type: ignore[import-not-found]  # `signal` without its costly enums
import errno
import fcntl
import itertools
import os
import resource
import signal
import stat
import termios
from collections.abc import Callable, Sequence

from steppe.supervisor import libc, processes
from steppe.supervisor.requests import DOCUMENT_DESCRIPTOR, Program

IGNORED_SIGNALS = signal.SIGPIPE, signal.SIGXFSZ  # Python ignores these, and raises errors instead


def spawn(
    program: Program, stdio: Sequence[int], before_exec: Callable[[], None], held: Sequence[int]
) -> int:
    """Returns the PID once the program runs. Raises OSError.

    The child calls `before_exec` first, and keeps the `held` descriptors open until that returns.
    """
    # Exec closes this pipe. `writing` is above DOCUMENT_DESCRIPTOR, so it is never overwritten.
    reading, writing = os.pipe()
    try:
        try:
            unwanted = _gaps(writing, *held)
            if (pid := os.fork()) == 0:
                try:
                    os.write(writing, _exec_child(program, stdio, before_exec, held, unwanted))
                finally:
                    os._exit(127)
        finally:
            os.close(writing)
        failure = os.read(reading, 4096)
    finally:
        os.close(reading)
    if failure:
        number, _, message = os.fsdecode(failure).partition(" ")
        raise OSError(int(number), message)
    return pid


def _gaps(*kept: int) -> list[tuple[int, int]]:
    """The ranges of all possible descriptors except `kept` and the standard streams."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    pairs = itertools.pairwise(sorted({2, *kept, limit}))
    return [(below + 1, above) for below, above in pairs if below + 1 < above]


def _exec_child(
    program: Program,
    stdio: Sequence[int],
    before_exec: Callable[[], None],
    held: Sequence[int],
    unwanted: Sequence[tuple[int, int]],
) -> bytes:
    """Sets up the forked child and execs. Returns only on failure, with the errno and message.

    Each page that it touches is copied, if only for a reference count, so it does little.
    """
    step = "prepare the process"
    try:
        _detach(stdio)
        # Close other tasks' lifelines now, since the steps below may hang.
        for low, high in unwanted:
            os.closerange(low, high)
        before_exec()
        for descriptor in held:
            os.close(descriptor)
        _set_limits(program)
        if program.document:
            _pass_document(program.document)
        if program.cgroup:
            step = "join its cgroup"
            os.write(os.open(program.cgroup, os.O_WRONLY), b"0")
        step = "set oom_score_adj"
        _set_oom_score(program.oom_score_adj)
        if program.network:
            step = f"join the network {program.network}"
            libc.enter_network(os.open(program.network, os.O_RDONLY))
        if program.user:
            step = f"become user {program.user[0]}"
            _drop_privileges(*program.user)
        step = f"enter {program.directory}"
        os.chdir(program.directory)
        step = f"run {program.path}"
        os.execve(program.path, program.argv, program.env)
    except OSError as error:
        return os.fsencode(f"{error.errno or 0} cannot {step}: {error.strerror or error}")
    except ValueError as error:  # a NUL, or an impossible name in the environment
        return os.fsencode(f"{errno.EINVAL} cannot {step}: {error}")


def _detach(stdio: Sequence[int]) -> None:
    """Gives the child its own session, its own streams and default signal handling."""
    os.setsid()
    signal.set_wakeup_fd(-1)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
    for ignored in IGNORED_SIGNALS:
        _signal.signal(ignored, _signal.SIG_DFL)
    for number, descriptor in enumerate(stdio):
        os.dup2(descriptor, number)
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _set_limits(program: Program) -> None:
    if program.mark:
        processes.set_mark(program.mark)
    if program.open_files:
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(program.open_files, hard), hard))


def _set_oom_score(adjustment: int) -> None:
    """Sets zero too: a task that inherited an agent's -1000 would hang at its memory limit."""
    try:
        os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"%d" % adjustment)
    except OSError:  # as in a container that may not lower it
        if adjustment:
            raise


def _pass_document(document: bytes) -> None:
    memory = libc.memfd_create(b"document")
    while document:
        document = document[os.write(memory, document) :]
    os.dup2(memory, DOCUMENT_DESCRIPTOR)
    os.set_inheritable(DOCUMENT_DESCRIPTOR, True)


def _drop_privileges(uid: int, gid: int, groups: list[int]) -> None:
    for descriptor in range(3):  # so that the task may open /dev/stdout
        if os.isatty(descriptor) or stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            os.fchown(descriptor, uid, gid)
    os.setgroups(groups)
    os.setgid(gid)
    os.setuid(uid)
