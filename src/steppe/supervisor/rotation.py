"""A task's output as numbered files: TASK.stdout.0, TASK.stdout.1 and so on."""

import contextlib
import errno
import os
import stat

from steppe.supervisor.requests import LogSettings

# The task can write in the log directory, so a log's name may be a symlink or a FIFO.
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
_LONGEST_WHOLE_LINE = 32 * 1024


def log_numbers(names: list[str], prefix: str) -> list[int]:
    """The numbers of the log files in `names`, oldest first. The prefix is like `web.stdout.`."""
    endings = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
    return sorted(int(ending) for ending in endings if ending.isascii() and ending.isdigit())


class RotatingLog:
    """One stream's log. It appends to the newest file, and completes each before the next."""

    def __init__(self, settings: LogSettings, stream: str) -> None:
        self._settings, self._prefix = settings, f"{settings.task}.{stream}."
        self._file: int | None = None
        self._number = 0
        self._lost = 0

    def write(self, data: bytes) -> None:
        """Drops what cannot be written, and logs how much later: waiting would stall the task."""
        try:
            if self._lost:
                note = f"\n[steppe: {self._lost} bytes of output could not be written]\n".encode()
                while note:
                    note = self._write_some(note)
                self._lost = 0
            while data:
                data = self._write_some(data)
        except OSError:
            self._lost += len(data)

    def open(self) -> int:
        if self._file is None:
            flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
            directory = os.open(self._settings.directory, flags)
            try:
                self._file = self._open_newest(directory)
            finally:
                os.close(directory)
        return self._file

    def close(self) -> None:
        if (file := self._file) is not None:
            self._file = None
            os.close(file)

    def _open_newest(self, directory: int) -> int:
        numbers = log_numbers(os.listdir(directory), self._prefix)
        self._number = max([self._number, *numbers])
        for number in numbers:
            if number <= self._number - self._settings.max_files:
                with contextlib.suppress(OSError):
                    os.unlink(f"{self._prefix}{number}", dir_fd=directory)
        while (file := _open_regular(f"{self._prefix}{self._number}", directory)) is None:
            self._number += 1
        return file

    def _write_some(self, data: bytes) -> bytes:
        """Writes what fits in the current file, and returns the rest."""
        file = self.open()
        status = os.fstat(file)
        if not status.st_nlink:  # someone has deleted it
            self.close()
            return data
        room = max(self._settings.max_bytes - status.st_size, 0)
        count = len(data) if len(data) < room else _cut(data, room, status.st_size)
        written = os.write(file, data[:count])
        if written == count < len(data):
            self.close()
            self._number += 1
        return data[written:]


def _cut(data: bytes, room: int, size: int) -> int:
    """How many bytes go in this file: up to the end of a line, unless that wastes much room."""
    end = data.rfind(b"\n", 0, room) + 1
    return end if room - end <= _LONGEST_WHOLE_LINE and size + end else room


def _open_regular(name: str, directory: int) -> int | None:
    """Opens a log for appending. None if the name belongs to anything but a regular file."""
    try:
        file = os.open(name, _APPEND, 0o644, dir_fd=directory)
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENXIO, errno.EISDIR):
            return None
        raise
    if stat.S_ISREG(os.fstat(file).st_mode):
        return file
    os.close(file)
    return None
