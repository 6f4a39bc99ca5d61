"""The agent's client for the template worker processes."""

import asyncio
import signal
import socket
import subprocess
import time
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from steppe.base.fairness import KeyedSemaphore
from steppe.model.errors import Unavailable
from steppe.supervisor.helpers import python_module
from steppe.templates.rendering import MAX_CPU_SECONDS, Outcome, Request

if TYPE_CHECKING:  # an agent without templates saves its memory
    from multiprocessing.connection import Connection

_SLOW_CPU_SECONDS = 0.5  # of one render
_SLOW_FOR_SECONDS = 3600


class Renderer:
    """Lets jobs take turns, and gives those with slow templates a second worker to share.

    So a job holds up the others for one render, and after that only those that are slow too.
    """

    def __init__(self) -> None:
        self._usual, self._slow = _Worker(), _Worker()
        self._turns = KeyedSemaphore(1)
        self._slow_until: dict[Hashable, float] = {}  # by job

    async def render(self, request: Request, job: Hashable) -> Outcome:
        """A template's own errors are in the outcome. Raises Unavailable if the worker fails."""
        await (turn := self._turns.of(job)).acquire()
        # If the caller is cancelled, the render still occupies the worker, and so keeps the turn.
        rendering = asyncio.create_task(self._render(request, job))
        rendering.add_done_callback(lambda _: turn.release())
        return await asyncio.shield(rendering)

    async def _render(self, request: Request, job: Hashable) -> Outcome:
        is_slow = self._slow_until.get(job, 0) > time.monotonic()
        outcome = await (self._slow if is_slow else self._usual).render(request)
        if outcome.cpu_seconds > _SLOW_CPU_SECONDS:
            now = time.monotonic()
            self._slow_until = {key: end for key, end in self._slow_until.items() if end > now}
            self._slow_until[job] = now + _SLOW_FOR_SECONDS
        return outcome


class _Worker:
    """Sends renders to a process one at a time, and starts the process whenever it is needed."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "templates")
        self._worker: tuple[subprocess.Popen[bytes], Connection] | None = None

    async def render(self, request: Request) -> Outcome:
        return await asyncio.wrap_future(self._thread.submit(self._render, request))

    def _render(self, request: Request) -> Outcome:
        was_running = self._worker is not None
        process, connection = self._worker = self._worker or _start()
        try:
            connection.send(request)
            outcome: Outcome = connection.recv()
        except (EOFError, OSError):
            connection.close()
            self._worker = None
        else:
            return outcome
        if (status := process.wait()) == -signal.SIGPROF:
            error = f"it takes more than {MAX_CPU_SECONDS} s of processor time"
            # Keep watching: other data may render in time.
            return Outcome(
                error=error, questions=tuple(request.answers), cpu_seconds=MAX_CPU_SECONDS
            )
        if was_running:  # it most likely exited because it was idle
            return self._render(request)
        raise Unavailable(f"the process that renders templates ended with status {status}")


def _start() -> "tuple[subprocess.Popen[bytes], Connection]":
    from multiprocessing.connection import Connection

    command = python_module("steppe.templates.worker")
    try:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)
            return process, Connection(ours.detach())
    except OSError as error:
        raise Unavailable(f"cannot start the process that renders templates: {error}") from error
