"""Locking a data directory, so that only one agent uses it, and keeping its contents private."""

import contextlib
import fcntl
import os
import stat
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from steppe.model.errors import Conflict, Invalid

DATABASE = Path("server/steppe.db")

_LOCK = "agent.lock"
_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_FLOCK = struct.Struct("hhqqi")  # type, whence, start, length, pid


@contextlib.contextmanager
def locked(path: Path, wait_seconds: float = 0) -> Iterator[None]:
    """Lock the directory, waiting up to `wait_seconds` seconds for another agent to exit.

    The kernel releases the lock when the process ends, however it ends.
    """
    try:
        path.mkdir(mode=0o711, parents=True, exist_ok=True)  # other users' tasks pass through it
        lock = os.open(path / _LOCK, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise Invalid(f"cannot use data directory {path}: {error.strerror}") from None
    try:
        deadline = time.monotonic() + wait_seconds
        while lock_holder(path) and time.monotonic() < deadline:
            time.sleep(0.02)
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            who = (
                f"another agent (process {pid})" if (pid := lock_holder(path)) else "another agent"
            )
            raise Conflict(f"data directory {path} is in use by {who}") from None
        yield
    finally:
        os.close(lock)


def make_private(directory: Path) -> Path:
    """Create the directory, or remove the group and world access that a copy or backup gave it."""
    try:
        directory.mkdir(mode=0o700, exist_ok=True)
        for path in (directory, *filter(Path.is_file, directory.iterdir())):
            if (mode := stat.S_IMODE(path.stat().st_mode)) & _OTHERS:
                path.chmod(mode & ~_OTHERS)
    except OSError as error:
        raise Invalid(f"cannot make {error.filename} private: {error.strerror}") from None
    return directory


def lock_holder(path: Path) -> int | None:
    """The ID of the process that holds the lock. It comes from the kernel, so it is never stale."""
    try:
        with (path / _LOCK).open("rb") as lock:
            answer = fcntl.fcntl(lock, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except FileNotFoundError:
        return None
    kind, *_, pid = _FLOCK.unpack(answer)
    return int(pid) if kind != fcntl.F_UNLCK and pid > 0 else None  # 0: in another namespace
