"""A launch's directory: the only state that an agent and a shim share, across releases too.

lifeline          a FIFO that is open for writing exactly while a shim has the launch, or is being
                  sent it. End of file tells the agent that the launch has no shim
started           the processes of the task and its shim; written before the task's program runs,
                  or for a container as soon as its runtime has reported the PID
runtime           like `started`, for a container's runtime; written before that runs
pid               the container's PID, as its runtime reports it
exit              when and how the task ended; written before its process is reaped
result            the same, once nothing of the task is left and its logs are complete
stopped           exists once the agent has sent the task a signal to end it
stdout, stderr    FIFOs that the task writes to
logs.json         the log settings, for a shim that adopts the task

The records begin with the version of the whole directory's format.
"""

import contextlib
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from steppe.supervisor import durable, processes
from steppe.supervisor.processes import Process, boot_id, find, identify
from steppe.supervisor.requests import LogSettings

FORMAT = "1"
STREAMS = ("stdout", "stderr")
LIFELINE, LOG_SETTINGS, PID_FILE, STOPPED = "lifeline", "logs.json", "pid", "stopped"
UNKNOWN_STATUS = -1

_RECORD_BYTES = 128


class StartRecord(NamedTuple):
    """The contents of the `started` file."""

    at: int
    boot_id: str
    task: Process
    shim: Process

    def is_of_this_boot(self) -> bool:
        return self.boot_id == boot_id() and self.shim.start_ticks >= processes.init_start_ticks()

    def is_running(self) -> bool:
        return self.boot_id == boot_id() and self.task.is_alive()


class ExitRecord(NamedTuple):
    """The contents of the `exit` and `result` files."""

    at: int
    status: int  # as `wait` gives it
    interrupted: bool = False  # it got the SIGTERM that was sent to every process


class LaunchDirectory:
    """Reads and writes the files in one launch's directory."""

    def __init__(self, directory: str) -> None:
        self.directory = directory

    def path(self, name: str) -> str:
        return f"{self.directory}/{name}"

    def hold_lifeline(self) -> int:
        return os.open(self.path(LIFELINE), os.O_RDWR)

    def watch_lifeline(self) -> int:
        """Opens the lifeline for reading, which gives end of file once the launch has no shim."""
        return os.open(self.path(LIFELINE), os.O_RDONLY | os.O_NONBLOCK)

    def has_shim(self) -> bool:
        try:
            lifeline = self.watch_lifeline()
        except FileNotFoundError:
            return False
        try:
            os.read(lifeline, 1)
        except BlockingIOError:
            return True
        finally:
            os.close(lifeline)
        return False

    def prepare_start(self, *, is_runtime: bool) -> Callable[[], None]:
        """Returns what the process that becomes the task, or its runtime, calls to record itself.

        The rest is looked up before the fork, after which each page that Python touches is copied.
        """
        boot, shim = boot_id(), identify(os.getpid())

        def record() -> None:
            for name in ("result", "exit"):  # allocate them now, in case the disk fills up
                self._write(name)
            self._write_start("runtime" if is_runtime else "started", boot, os.getpid(), shim)

        return record

    def record_container_start(self, pid: int) -> None:
        self._write_start("started", boot_id(), pid, identify(os.getpid()))

    def undo_start(self) -> None:
        self._write("runtime")
        self._write("started")

    def record_exit(self, ended: ExitRecord) -> None:
        self._write_exit("exit", ended)

    def record_result(self, ended: ExitRecord) -> None:
        """Syncs the result to disk, so that finished work is not done again after a power cut."""
        self._write_exit("result", ended)
        for name in ("started", "runtime", "result", ".", ".."):
            with contextlib.suppress(FileNotFoundError):
                durable.sync(self.path(name))

    def read_start(self) -> StartRecord | None:
        return self._read_start("started") or self._unrecorded_start()

    def read_runtime(self) -> StartRecord | None:
        return self._read_start("runtime")

    def read_exit(self) -> ExitRecord | None:
        return self._read_exit("exit")

    def read_result(self) -> ExitRecord | None:
        return self._read_exit("result")

    def read_logs(self) -> LogSettings | None:
        import json  # few shims need it, and it would cost all of them memory

        with open(self.path(LOG_SETTINGS), "rb") as file:  # noqa: PTH123
            fields = json.load(file)
        return LogSettings(*fields) if fields else None

    def _unrecorded_start(self) -> StartRecord | None:
        """The start of a container whose shim has not recorded it, and may have been killed."""
        if not (runtime := self.read_runtime()) or runtime.is_running():
            return None
        try:
            with open(self.path(PID_FILE), "rb") as file:  # noqa: PTH123
                pid = int(file.read())
        except (FileNotFoundError, ValueError):
            return None
        task = find(pid)
        is_ours = task and processes.has_mark(task, self.directory)
        return runtime._replace(task=task if task and is_ours else Process(pid, 0))

    def _write_start(self, name: str, boot: str, pid: int, shim: Process) -> None:
        task = find(pid) or Process(pid, 0)  # a short-lived container may be gone already
        self._write(name, FORMAT, time.time_ns(), boot, *task, *shim)

    def _read_start(self, name: str) -> StartRecord | None:
        match self._read(name):
            case [at, boot, pid, start_ticks, shim_pid, shim_start_ticks]:
                shim = Process(int(shim_pid), int(shim_start_ticks))
                return StartRecord(int(at), boot, Process(int(pid), int(start_ticks)), shim)
        return None

    def _write_exit(self, name: str, ended: ExitRecord) -> None:
        self._write(name, FORMAT, ended.at, ended.status, "interrupted" * ended.interrupted)

    def _read_exit(self, name: str) -> ExitRecord | None:
        match self._read(name):
            case [at, status, *flags]:
                return ExitRecord(int(at), int(status), "interrupted" in flags)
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
