"""A launch's directory: all that an agent and a keeper share, across versions of Steppe.

lifeline          a FIFO, open for writing exactly as long as a keeper minds it or is on its way
started           who the task and its keeper are; written before the task's program runs,
                  or for a container as soon as its runtime has named it
result            when and how it ended; blank until then
stdout, stderr    FIFOs that the task writes to
logs.json         where its output goes, for a keeper that adopts it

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


class Start(NamedTuple):
    at: int
    boot_id: str
    task: Process
    keeper: Process

    def is_running(self) -> bool:
        return self.boot_id == boot_id() and self.task.is_alive()


class Result(NamedTuple):
    at: int
    status: int  # as `wait` gives it


class Launch:
    def __init__(self, directory: str) -> None:
        self.directory = directory

    def path(self, name: str) -> str:
        return f"{self.directory}/{name}"

    def note_own_start(self) -> None:
        """Called by the process that is about to become the task."""
        self.note_start(os.getpid(), os.getppid())

    def note_start(self, pid: int, keeper_pid: int) -> None:
        task = find(pid) or Process(pid, 0)  # a container may have come and gone
        keeper = identify(keeper_pid)
        self._write("result")  # takes its room now, in case the disk is full by then
        self._write("started", FORMAT, time.time_ns(), boot_id(), *task, *keeper)

    def undo_start(self) -> None:
        self._write("started")

    def note_result(self, status: int) -> None:
        """Durable, so that work which has finished is not done again after a power cut."""
        self._write("result", FORMAT, time.time_ns(), status)
        for name in ("started", "result", ".", ".."):
            durable.sync(self.path(name))

    def start(self) -> Start | None:
        match self._read("started"):
            case [at, boot, pid, born, keeper_pid, keeper_born]:
                keeper = Process(int(keeper_pid), int(keeper_born))
                return Start(int(at), boot, Process(int(pid), int(born)), keeper)
        return None

    def result(self) -> Result | None:
        match self._read("result"):
            case [at, status]:
                return Result(int(at), int(status))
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
