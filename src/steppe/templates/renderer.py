"""The agent's client for the template worker process."""

import asyncio
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from steppe.model.errors import Unavailable
from steppe.supervisor.helpers import python_module
from steppe.templates.rendering import MAX_CPU_SECONDS, Outcome, Request

if TYPE_CHECKING:  # an agent without templates saves its memory
    from multiprocessing.connection import Connection


class Renderer:
    """Sends renders to the worker one at a time, and starts the worker whenever it is needed."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "templates")
        self._worker: tuple[subprocess.Popen[bytes], Connection] | None = None

    async def render(self, request: Request) -> Outcome:
        """A template's own errors are in the outcome. Raises Unavailable if the worker fails."""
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
            return Outcome(error=error, questions=tuple(request.answers))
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
