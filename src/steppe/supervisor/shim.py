"""The main loop of a shim, which is the parent process of many tasks or of one command.

Each task has a thread, so that a flood of output or a slow disk holds up no other. The threads come
from `_thread`, because `threading` would redo its bookkeeping for each after every fork.
"""

import _thread
import contextlib
import os
import select
import socket
import sys
from collections.abc import Sequence

from steppe.supervisor import handlers, requests
from steppe.supervisor.launch import LaunchDirectory
from steppe.supervisor.reaper import Reaper
from steppe.supervisor.witness import Witness

# Per shim. Each thread makes a fork slower.
MAX_TASKS = 64
MAX_DESCRIPTORS = 2048  # a task takes up to 14, and a full shim still gets 16 requests


class Shim:
    """Takes the agent's requests, runs each in a thread, and reaps children in the main thread."""

    def __init__(self, witness: Witness) -> None:
        self._reaper, self._witness = Reaper(), witness
        self._child_signal = self._reaper.child_signal
        self._busy = 0  # the number of running threads
        self._lock = _thread.allocate_lock()

    def serve(self, connection: socket.socket) -> None:
        """Takes requests until the agent hangs up or the shim has `MAX_TASKS`."""
        while True:
            ready = select.select([connection.fileno(), self._child_signal.ready_fd], [], [])[0]
            if connection.fileno() in ready:
                if not (descriptors := requests.receive_descriptors(connection)[1]):
                    break
                self.accept(descriptors)
                if self._busy >= MAX_TASKS:
                    connection.shutdown(socket.SHUT_RD)  # requests already sent still arrive
            self._reaper.reap()
        connection.close()

    def accept(self, descriptors: Sequence[int]) -> None:
        with self._lock:
            self._busy += 1
        try:
            _thread.start_new_thread(self._run_request, (descriptors,))
        except RuntimeError as error:  # as under a limit on processes
            handlers.send_error(descriptors[0], OSError(str(error)))
            self._release(descriptors)

    def finish(self) -> None:
        """Returns once every task has ended."""
        while self._busy:
            select.select([self._child_signal.ready_fd], [], [])
            self._reaper.reap()

    def _run_request(self, descriptors: Sequence[int]) -> None:
        try:
            with contextlib.suppress(EOFError, handlers.NotStarted):  # EOF: no request was sent
                self._dispatch(*descriptors)
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            self._release(descriptors)

    def _dispatch(self, agent: int, *passed: int) -> None:
        directory, program, logs = requests.receive(agent)
        launch = LaunchDirectory(directory)
        if program is None:
            handlers.adopt_task(agent, passed[0], self._witness, launch, logs)
        elif directory:
            handlers.run_task(agent, passed[0], self._reaper, self._witness, launch, program, logs)
        else:
            handlers.run_command(agent, self._reaper, program, passed)

    def _release(self, descriptors: Sequence[int]) -> None:
        for descriptor in descriptors:
            os.close(descriptor)
        with self._lock:
            self._busy -= 1
        self._child_signal.wake()
