"""A launch's directory: the only state that an agent and a shim share, across releases too.

lifeline          a FIFO that is open for writing exactly while a shim has the launch, or is being
                  sent it. End of file tells the agent that the launch has no shim
started           the processes of the task and its shim; written before the task's program runs,
                  or for a container as soon as its runtime has reported the PID
result            when and how the task ended; blank until then
stdout, stderr    FIFOs that the task writes to
logs.json         the log settings, for a shim that adopts the task

`started` and `result` begin with the version of the whole directory's format.
"""

import os
import time
from typing import NamedTuple

from steppe.supervisor import durable
from steppe.supervisor.processes import Process, boot_id, find, identify

FORMAT = "1"
STREAMS = ("stdout", "stderr")
UNKNOWN_STATUS = -1

_RECORD_BYTES = 128


class StartRecord(NamedTuple):
    """The contents of the `started` file."""

    at: int
    boot_id: str
    task: Process
    shim: Process

    def is_running(self) -> bool:
        return self.boot_id == boot_id() and self.task.is_alive()


class ExitRecord(NamedTuple):
    """The contents of the `result` file."""

    at: int
    status: int  # as `wait` gives it


class LaunchDirectory:
    """Reads and writes the files in one launch's directory."""

    def __init__(self, directory: str) -> None:
        self.directory = directory

    def path(self, name: str) -> str:
        return f"{self.directory}/{name}"

    def record_own_start(self) -> None:
        """Called by the process that is about to become the task."""
        self.record_start(os.getpid(), os.getppid())

    def record_start(self, pid: int, shim_pid: int) -> None:
        task = find(pid) or Process(pid, 0)  # a short-lived container may be gone already
        shim = identify(shim_pid)
        self._write("result")  # allocate it now, in case the disk is full by the end
        self._write("started", FORMAT, time.time_ns(), boot_id(), *task, *shim)

    def undo_start(self) -> None:
        self._write("started")

    def record_result(self, status: int) -> None:
        """Syncs the result to disk, so that finished work is not done again after a power cut."""
        self._write("result", FORMAT, time.time_ns(), status)
        for name in ("started", "result", ".", ".."):
            durable.sync(self.path(name))

    def read_start(self) -> StartRecord | None:
        match self._read("started"):
            case [at, boot, pid, start_ticks, shim_pid, shim_start_ticks]:
                shim = Process(int(shim_pid), int(shim_start_ticks))
                return StartRecord(int(at), boot, Process(int(pid), int(start_ticks)), shim)
        return None

    def read_result(self) -> ExitRecord | None:
        match self._read("result"):
            case [at, status]:
                return ExitRecord(int(at), int(status))
        return None

    def _write(self, name: str, *fields: object) -> None:
        record = " ".join(map(str, fields)).ljust(_RECORD_BYTES)
        descriptor = os.open(self.path(name), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, record.encode())
        finally:
            os.close(descriptor)

    def _read(self, name: str) -> list[str]:
        try:
            descriptor = os.open(self.path(name), os.O_RDONLY)
        except FileNotFoundError:
            return []
        try:
            fields = os.read(descriptor, _RECORD_BYTES).strip(b"\0").decode().split()
        finally:
            os.close(descriptor)
        if fields and fields[0] != FORMAT:
            raise OSError(f"{self.path(name)} was written by a newer version of Steppe")
        return fields[1:]
