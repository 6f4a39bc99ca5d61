"""The launcher process, which forks a shim on request, and steps in when one is killed.

It is a subreaper, so a killed shim's tasks become its children. It saves their exit statuses and
forks a new shim for them, with or without an agent. It ends once its agent and its children have.

It never reads a request, so no task's secrets are in the memory that the next shim inherits.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from steppe.supervisor import descriptor_table, exits, libc, processes, requests
from steppe.supervisor.launch import LaunchDirectory
from steppe.supervisor.reaper import ChildSignal
from steppe.supervisor.shim import MAX_DESCRIPTORS, Shim
from steppe.supervisor.spawn import IGNORED_SIGNALS
from steppe.supervisor.witness import Witness


def serve() -> None:
    """Runs in the directory that holds the launches, with the agent's socket as stdin."""
    libc.name_process(b"steppe-launcher")
    # It lists the open ones, since the limit may be a billion: too many to try one by one.
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)  # noqa: PTH208
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # /dev/null
    _reset_signals()
    launcher = _Launcher(agent)
    gc.freeze()  # a garbage collection would copy every page that the shims share
    launcher.serve()
    launcher.finish()


class _Launcher:
    def __init__(self, agent: socket.socket) -> None:
        self._agent, self._directory = agent, os.getcwd()  # noqa: PTH109
        self._child_signal, self._witness = ChildSignal(), Witness()
        self._shims: set[int] = set()

    def serve(self) -> None:
        """Forks shims until the agent hangs up."""
        agent, child_signal = self._agent.fileno(), self._child_signal.ready_fd
        while True:
            ready = select.select([agent, child_signal], [], [])[0]
            if child_signal in ready:
                self._reap()
            if agent in ready:
                purpose, descriptors = requests.receive_descriptors(self._agent)
                if not purpose:
                    return
                self._fork_shim(partial(_serve_agent, purpose, descriptors))
                for descriptor in descriptors:
                    os.close(descriptor)

    def finish(self) -> None:
        """Returns once no shim and no task is left."""
        while set(processes.own_children()) - {self._witness.process}:
            select.select([self._child_signal.ready_fd], [], [])
            self._reap()

    def _reap(self) -> None:
        self._child_signal.clear()
        for pid, status in exits.ended_children():
            if status or pid not in self._shims:
                launches = self._launches()
                for launch in launches:
                    exits.save_exit(launch, pid, status, self._witness.saw_sigterm())
                if orphaned := list(filter(_needs_shim, launches)):
                    self._fork_shim(partial(_adopt, orphaned))
            self._shims.discard(pid)

    def _launches(self) -> list[LaunchDirectory]:
        with contextlib.suppress(OSError):
            names = os.listdir(self._directory)  # noqa: PTH208
            return [LaunchDirectory(f"{self._directory}/{name}") for name in names]
        return []

    def _fork_shim(self, work: Callable[[Shim], None]) -> None:
        try:
            pid = os.fork()
        except OSError as error:  # the agent sees its request closed, and reports that
            sys.excepthook(type(error), error, None)
            return
        if pid == 0:
            self._run_shim(work)
        self._shims.add(pid)

    def _run_shim(self, work: Callable[[Shim], None]) -> NoReturn:
        try:
            self._agent.close()
            self._child_signal.close()
            os.setsid()
            libc.name_process(b"steppe-keeper")
            work(shim := Shim(self._witness))
            shim.finish()
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)


def _reset_signals() -> None:
    """Restores defaults, or signals that the agent ignores would be ignored in every task."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, *IGNORED_SIGNALS}:
        signal.signal(number, signal.SIG_DFL)


def _needs_shim(launch: LaunchDirectory) -> bool:
    with contextlib.suppress(OSError):
        if not launch.has_shim() and (start := launch.read_start()):
            return start.is_of_this_boot() and not launch.read_result()
    return False


def _serve_agent(purpose: bytes, descriptors: list[int], shim: Shim) -> None:
    descriptor_table.limit(MAX_DESCRIPTORS)  # each child closes all that there can be
    if purpose == requests.FOR_TASKS:
        shim.serve(socket.socket(fileno=descriptors[0]))
    else:
        shim.accept(descriptors)


def _adopt(launches: list[LaunchDirectory], shim: Shim) -> None:
    """Makes the requests that an agent would."""
    for launch in launches:
        ours, theirs = socket.socketpair()
        with contextlib.suppress(FileNotFoundError), ours, theirs:  # it has been forgotten since
            ours.sendall(requests.ShimRequest(launch.directory, None, launch.read_logs()).encode())
            lifeline = launch.hold_lifeline()
            shim.accept([theirs.detach(), lifeline])
