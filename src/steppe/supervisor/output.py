"""Copying from a task's FIFOs to its logs."""

import contextlib
import os
import select

from steppe.supervisor.launch import LaunchDirectory
from steppe.supervisor.requests import LogSettings
from steppe.supervisor.rotation import RotatingLog

_READ_BYTES = 64 * 1024
_MAX_BUFFERED_READS = 16  # a pipe holds up to 1 MiB


class OutputCopier:
    """Copies one task's stdout and stderr from their FIFOs to its rotating log files."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._logs: dict[int, RotatingLog] = {}

    def create(self, launch: LaunchDirectory, settings: LogSettings, stream: str) -> int:
        """Returns the task's end of a new FIFO: read-write, so a dead shim causes no SIGPIPE."""
        with contextlib.suppress(FileExistsError):
            os.mkfifo(launch.path(stream), 0o600)
        self.attach(launch, settings, stream).open()
        return os.open(launch.path(stream), os.O_RDWR)

    def attach(self, launch: LaunchDirectory, settings: LogSettings, stream: str) -> RotatingLog:
        fifo = os.open(launch.path(stream), os.O_RDWR | os.O_NONBLOCK)
        self._poll.register(fifo, select.POLLIN)
        self._logs[fifo] = RotatingLog(settings, stream)
        return self._logs[fifo]

    def copy(self, timeout_ms: int | None) -> list[int]:
        """Waits for any polled descriptor, copies once, and returns those that were ready."""
        ready = [descriptor for descriptor, _ in self._poll.poll(timeout_ms)]
        for descriptor in ready:
            if log := self._logs.get(descriptor):
                with contextlib.suppress(BlockingIOError):
                    log.write(os.read(descriptor, _READ_BYTES))
        return ready

    def copy_until(self, readable: int) -> None:
        self._poll.register(readable, select.POLLIN)
        while readable not in self.copy(None):
            pass
        self._poll.unregister(readable)

    def drain(self) -> None:
        """Copies what is still buffered. Bounded, since an unkillable process may go on writing."""
        for _ in range(_MAX_BUFFERED_READS):
            if not self.copy(0):
                return

    def close(self) -> None:
        for fifo, log in self._logs.items():
            os.close(fifo)
            log.close()
