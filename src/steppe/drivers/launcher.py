"""The agent's line to the supervisor's launcher, which it starts when it first needs a keeper."""

import asyncio
import contextlib
import errno
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from pathlib import Path

from steppe import supervisor
from steppe.drivers import open_files
from steppe.model.errors import Invalid, Unavailable
from steppe.supervisor.requests import FOR_COMMAND, FOR_TASKS, Program, Request

_PYTHON = (sys.executable, "-I", "-S", "-X", "utf8")
_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1"}  # or threads have heaps of their own
_MOST_STARTING = 16  # far fewer than a line holds
_LASTING = {
    errno.E2BIG,
    errno.EACCES,
    errno.EINVAL,
    errno.ENOENT,
    errno.ENOEXEC,
    errno.ENOTDIR,
    errno.EPERM,
}


class Launcher:
    """Tasks go to one keeper until that is full. Those of an earlier agent stay with theirs."""

    def __init__(self, log_file: Path) -> None:
        self._log_file = log_file
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._keeper: socket.socket | None = None
        self._turns = asyncio.Semaphore(_MOST_STARTING)

    async def keep_task(self, request: Request, lifeline: int) -> None:
        """Returns once the task has started, or has been adopted."""
        async with self._asking(self._send_to_keeper, request, [lifeline]):
            pass

    def keep_command(
        self, program: Program, stdio: Sequence[int]
    ) -> contextlib.AbstractAsyncContextManager[asyncio.StreamReader]:
        """A new keeper whose process has started, and what else it has to say."""
        return self._asking(partial(self._fork, FOR_COMMAND), Request(program=program), stdio)

    def warm_up(self) -> None:
        """So that the next start does not wait for an interpreter. That start reports any fault."""
        with contextlib.suppress(OSError):
            self._line()

    def close(self) -> None:
        self._leave_keeper()
        self._stop()

    @contextlib.asynccontextmanager
    async def _asking(
        self, send: Callable[[list[int]], None], request: Request, descriptors: Sequence[int]
    ) -> AsyncIterator[asyncio.StreamReader]:
        if program := request.program:
            request = request._replace(program=program._replace(open_files=open_files.FOR_TASKS))
        with contextlib.ExitStack() as stack:
            async with self._turns:
                ours, theirs = socket.socketpair()
                with ours:
                    with theirs:
                        send([theirs.fileno(), *descriptors])
                    reader, writer = await asyncio.open_unix_connection(sock=ours.dup())
                stack.callback(writer.transport.abort)
                writer.write(request.encode())
                self._check(await _line_from(reader))
            yield reader

    def _check(self, answer: bytes) -> None:
        if not answer:
            raise Unavailable(f"the supervisor ended without an answer: see {self._log_file}")
        number, _, message = answer.decode(errors="replace").strip().partition(" ")
        if number:
            raise (Invalid if int(number) in _LASTING else Unavailable)(message)

    def _send_to_keeper(self, descriptors: list[int]) -> None:
        if self._keeper:
            with contextlib.suppress(ConnectionError):  # it is full, or has been killed
                socket.send_fds(self._keeper, [FOR_TASKS], descriptors)
                return
        self._leave_keeper()
        self._keeper, theirs = socket.socketpair()
        self._keeper.setblocking(False)
        with theirs:
            self._fork(FOR_TASKS, [theirs.fileno()])
        socket.send_fds(self._keeper, [FOR_TASKS], descriptors)

    def _leave_keeper(self) -> None:
        """It ends with the last of its tasks."""
        if self._keeper:
            self._keeper.close()
            self._keeper = None

    def _fork(self, purpose: bytes, descriptors: list[int]) -> None:
        socket.send_fds(self._line(), [purpose], descriptors)

    def _stop(self) -> None:
        if self._running:
            (process, line), self._running = self._running, None
            line.close()
            process.kill()  # it holds nothing
            process.wait()

    def _line(self) -> socket.socket:
        if self._running and self._running[0].poll() is None:
            return self._running[1]
        self._stop()
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        inherited = {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}
        with theirs, self._log_file.open("ab") as log:
            process = subprocess.Popen(
                [*_PYTHON, supervisor.__path__[0]],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd="/",
                env=_ENVIRONMENT | inherited,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        self._running = process, ours
        return ours


async def _line_from(keeper: asyncio.StreamReader) -> bytes:
    try:
        return await keeper.readline()
    except ConnectionError:  # it ended before it had read the request
        return b""
