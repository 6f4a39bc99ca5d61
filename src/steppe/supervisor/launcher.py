"""The launcher process, which forks a shim on request and ends when its agent does.

It never reads a request, so no task's secrets are in the memory that the next shim inherits.
"""

import gc
import os
import signal
import socket
import sys
from typing import NoReturn

from steppe.supervisor import libc, requests
from steppe.supervisor.shim import Shim
from steppe.supervisor.spawn import IGNORED_SIGNALS, close_all_but


def serve() -> None:
    libc.name_process(b"steppe-launcher")
    close_all_but()
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # /dev/null
    _reset_signals()
    gc.freeze()  # a garbage collection would copy every page that the shims share
    while True:
        purpose, descriptors = requests.receive_descriptors(agent)
        if not purpose:
            return
        if os.fork() == 0:
            agent.close()
            _run_shim(purpose, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _reset_signals() -> None:
    """Restores defaults, or signals that the agent ignores or blocks would be so in every task."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, *IGNORED_SIGNALS}:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the shims
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _run_shim(purpose: bytes, descriptors: list[int]) -> NoReturn:
    try:
        os.setsid()
        libc.name_process(b"steppe-keeper")
        shim = Shim()
        if purpose == requests.FOR_TASKS:
            shim.serve(socket.socket(fileno=descriptors[0]))
        else:
            shim.accept(descriptors)
        shim.finish()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)
