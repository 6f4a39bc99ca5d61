"""The template worker: a separate process, so that a runaway template cannot stall the agent."""

import contextlib
import resource
import signal
import sys
import time
from dataclasses import replace
from multiprocessing.connection import Connection

from steppe.templates.engine import render
from steppe.templates.rendering import MAX_CPU_SECONDS, MAX_MEMORY

_IDLE_SECONDS = 30


def serve(connection: Connection) -> None:
    """Render requests until none has come for a while, or the agent has gone."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # the agent's own limit is lower still
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    with contextlib.suppress(EOFError, ConnectionError):
        while connection.poll(_IDLE_SECONDS):
            request = connection.recv()
            signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)  # SIGPROF kills the process
            began, outcome = time.process_time(), render(request)
            connection.send(replace(outcome, cpu_seconds=time.process_time() - began))


if __name__ == "__main__":
    serve(Connection(sys.stdin.fileno()))
