"""Each running task's `secrets/api.sock`. An idle one costs only a descriptor."""

import asyncio
import contextlib
import logging
import os
import resource
import socket
import stat
from collections.abc import Callable
from pathlib import Path

from steppe.client.allocdir.confinement import locate
from steppe.client.allocdir.directories import AllocDirectories
from steppe.model.errors import SteppeError, Unavailable

log = logging.getLogger(__name__)

SOCKET_NAME = "api.sock"


class TaskSockets:
    def __init__(
        self, directories: AllocDirectories, serve: Callable[[], asyncio.Protocol]
    ) -> None:
        self._directories, self._serve = directories, serve
        self._open: dict[tuple[str, str], asyncio.Server] = {}

    async def open(self, alloc_id: str, task: str) -> None:
        """Start listening. If that fails, the task runs without its socket."""
        if (alloc_id, task) in self._open:
            return
        try:
            listener = self._bind(alloc_id, task)
        except SteppeError as error:
            log.warning("a task of allocation %s has no API socket: %s", alloc_id, error)
            return
        loop = asyncio.get_running_loop()
        self._open[alloc_id, task] = await loop.create_unix_server(self._serve, sock=listener)

    def close(self, alloc_id: str, task: str) -> None:
        if server := self._open.pop((alloc_id, task), None):
            server.close()

    def close_all(self) -> None:
        for key in list(self._open):
            self.close(*key)

    def _bind(self, alloc_id: str, task: str) -> socket.socket:
        if len(self._open) >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4:
            raise Unavailable("such sockets may take a quarter of `ulimit -Hn`: raise that limit")
        tree = self._directories.tree(alloc_id, task)
        with locate(tree, f"{task}/secrets/{SOCKET_NAME}") as (directory, name, _):
            with contextlib.suppress(FileNotFoundError):
                if name == SOCKET_NAME:  # and not what a link of the task's points at
                    os.unlink(name, dir_fd=directory)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"/proc/self/fd/{directory}/{name}")  # its own path may be too long
                _open_to_all(directory, name)
                return socket.socket(fileno=listener.detach())


def _open_to_all(directory: int, name: str) -> None:
    """The task may run as anyone, and may have put a link in the socket's place by now."""
    found = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
    try:
        if stat.S_ISSOCK(os.fstat(found).st_mode):
            Path(f"/proc/self/fd/{found}").chmod(0o666)
    finally:
        os.close(found)
