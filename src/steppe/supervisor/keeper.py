"""A keeper: the parent of many tasks, or of one command.

Each has a thread of its own, so that no flood of output and no slow disk holds up another. The
threads are `_thread`'s: `threading` would put each one's bookkeeping in order after every fork.
"""

import _thread
import contextlib
import os
import select
import socket
import sys
from collections.abc import Sequence

from steppe.supervisor import duties, requests
from steppe.supervisor.children import Children
from steppe.supervisor.launch import Launch

# As many exit codes are lost if it is killed, and each thread makes a fork slower.
MOST_TASKS = 32


class Keeper:
    def __init__(self) -> None:
        self._children = Children()
        self._busy = 0  # threads
        self._turn = _thread.allocate_lock()

    def serve(self, line: socket.socket) -> None:
        """Take requests until the agent hangs up or there are enough."""
        while True:
            if line.fileno() in select.select([line.fileno(), self._children.bell], [], [])[0]:
                if not (descriptors := requests.receive_descriptors(line)[1]):
                    break
                self.take(descriptors)
                if self._busy >= MOST_TASKS:
                    line.shutdown(socket.SHUT_RD)  # what has been sent still arrives
            self._children.reap()
        line.close()

    def take(self, descriptors: Sequence[int]) -> None:
        with self._turn:
            self._busy += 1
        try:
            _thread.start_new_thread(self._work, (descriptors,))
        except RuntimeError as error:  # as under a limit on processes
            duties.refuse(descriptors[0], OSError(str(error)))
            self._let_go(descriptors)

    def finish(self) -> None:
        """See every task to its end."""
        while self._busy:
            select.select([self._children.bell], [], [])
            self._children.reap()

    def _work(self, descriptors: Sequence[int]) -> None:
        try:
            with contextlib.suppress(EOFError, duties.NotStarted):  # EOF: the agent never asked
                self._act(*descriptors)
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            self._let_go(descriptors)

    def _act(self, agent: int, *handed: int) -> None:
        directory, program, logs = requests.receive(agent)
        if program is None:
            duties.adopt_task(agent, Launch(directory), logs)
        elif directory:
            duties.keep_task(agent, handed[0], self._children, Launch(directory), program, logs)
        else:
            duties.keep_command(agent, self._children, program, handed)

    def _let_go(self, descriptors: Sequence[int]) -> None:
        for descriptor in descriptors:
            os.close(descriptor)
        with self._turn:
            self._busy -= 1
        self._children.ring()
