"""The launcher: forks a keeper on request, and ends when its agent does.

It never reads a request, so no task's secrets are in the memory that the next keeper inherits.
"""

import gc
import os
import signal
import socket
import sys
from typing import NoReturn

from steppe.supervisor import libc, requests
from steppe.supervisor.keeper import Keeper
from steppe.supervisor.spawn import IGNORED_SIGNALS, close_all_but


def serve() -> None:
    libc.name_process(b"steppe-launcher")
    close_all_but()
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # /dev/null
    _reset_signals()
    gc.freeze()  # a collection would copy every page that keepers share
    while True:
        asked, descriptors = requests.receive_descriptors(agent)
        if not asked:
            return
        if os.fork() == 0:
            agent.close()
            _keep(asked, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _reset_signals() -> None:
    """Whatever the agent's parent had ignored or blocked would otherwise reach every task."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, *IGNORED_SIGNALS}:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the keepers
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _keep(asked: bytes, descriptors: list[int]) -> NoReturn:
    try:
        os.setsid()
        libc.name_process(b"steppe-keeper")
        keeper = Keeper()
        if asked == requests.FOR_TASKS:
            keeper.serve(socket.socket(fileno=descriptors[0]))
        else:
            keeper.take(descriptors)
        keeper.finish()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)
