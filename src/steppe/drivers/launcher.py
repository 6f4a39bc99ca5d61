"""The agent's connection to the launcher process, which it starts when it first needs a shim."""

import asyncio
import contextlib
import errno
import os
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from pathlib import Path

from steppe import supervisor
from steppe.base.systemd import outliving_agent
from steppe.drivers import open_files
from steppe.drivers.descriptors import read, write_some
from steppe.model.errors import Invalid, Unavailable
from steppe.supervisor.requests import FOR_COMMAND, FOR_TASKS, Program, ShimRequest

_PYTHON = (sys.executable, "-I", "-S", "-X", "utf8")
_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1"}  # or malloc gives each thread a heap of its own
_MAX_STARTING = 16  # far fewer requests than a socket can buffer
_PERMANENT_ERRORS = {
    errno.E2BIG,
    errno.EACCES,
    errno.EINVAL,
    errno.ENOENT,
    errno.ENOEXEC,
    errno.ENOTDIR,
    errno.EPERM,
}


class ShimAnswer:
    """The lines that a shim sends back. Asyncio's streams would cost more than the exchange."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._received = descriptor, b""

    async def readline(self) -> bytes:
        """Empty once the shim has gone."""
        with contextlib.suppress(ConnectionError):  # it died before it had read the request
            while b"\n" not in self._received and (more := await read(self._descriptor)):
                self._received += more
        line, end, self._received = self._received.partition(b"\n")
        return line + end


class Launcher:
    """Starts the launcher process, and sends requests to the shims that it forks.

    New tasks go to one shim until that is full. An earlier agent's tasks stay with their shims.
    """

    def __init__(self, directory: Path) -> None:
        """`directory` holds the launches' directories."""
        self._directory, self._log_file = directory, directory / "supervisor.log"
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._shim: socket.socket | None = None
        self._starting = asyncio.Semaphore(_MAX_STARTING)

    @property
    def has_started(self) -> bool:
        return self._running is not None

    async def run_task(self, request: ShimRequest, lifeline: int) -> None:
        """Returns once the task has started, or has been adopted."""
        async with self._request(self._send_to_shim, request, [lifeline]):
            pass

    def run_command(
        self, program: Program, stdio: Sequence[int]
    ) -> contextlib.AbstractAsyncContextManager[ShimAnswer]:
        """Starts a command under a new shim. Yields the stream that will give its wait status."""
        return self._request(partial(self._fork, FOR_COMMAND), ShimRequest(program=program), stdio)

    def warm_up(self) -> None:
        """Starts the launcher early, to speed up the next start. That start reports any error."""
        with contextlib.suppress(OSError):
            self._connect()

    def close(self) -> None:
        self._disconnect_shim()
        self._stop()

    @contextlib.asynccontextmanager
    async def _request(
        self, send: Callable[[list[int]], None], request: ShimRequest, descriptors: Sequence[int]
    ) -> AsyncIterator[ShimAnswer]:
        if program := request.program:
            request = request._replace(program=program._replace(open_files=open_files.FOR_TASKS))
        with contextlib.ExitStack() as stack:
            async with self._starting:
                ours, theirs = socket.socketpair()
                stack.enter_context(ours).setblocking(False)
                with theirs:
                    send([theirs.fileno(), *descriptors])
                unsent, answer = request.encode(), ShimAnswer(ours.fileno())
                with contextlib.suppress(ConnectionError):  # the answer, or its lack, says why
                    while unsent:
                        unsent = await write_some(ours.fileno(), unsent)
                self._check(await answer.readline())
            yield answer

    def _check(self, answer: bytes) -> None:
        if not answer:
            raise Unavailable(f"the supervisor ended without an answer: see {self._log_file}")
        number, _, message = answer.decode(errors="replace").strip().partition(" ")
        if number:
            raise (Invalid if int(number) in _PERMANENT_ERRORS else Unavailable)(message)

    def _send_to_shim(self, descriptors: list[int]) -> None:
        if self._shim:
            with contextlib.suppress(ConnectionError):  # the shim is full, or has been killed
                socket.send_fds(self._shim, [FOR_TASKS], descriptors)
                return
        self._disconnect_shim()
        self._shim, theirs = socket.socketpair()
        self._shim.setblocking(False)
        with theirs:
            self._fork(FOR_TASKS, [theirs.fileno()])
        socket.send_fds(self._shim, [FOR_TASKS], descriptors)

    def _disconnect_shim(self) -> None:
        """Disconnects from the current shim, which then exits with the last of its tasks."""
        if self._shim:
            self._shim.close()
            self._shim = None

    def _fork(self, purpose: bytes, descriptors: list[int]) -> None:
        socket.send_fds(self._connect(), [purpose], descriptors)

    def _stop(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            connection.close()
            threading.Thread(target=process.wait, daemon=True).start()  # it outlives its shims

    def _connect(self) -> socket.socket:
        if self._running and self._running[0].poll() is None:
            return self._running[1]
        self._stop()
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        inherited = {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}
        with theirs, self._log_file.open("ab") as log:
            process = subprocess.Popen(
                outliving_agent([*_PYTHON, supervisor.__path__[0]]),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd=self._directory,
                env=_ENVIRONMENT | inherited,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        self._running = process, ours
        return ours
