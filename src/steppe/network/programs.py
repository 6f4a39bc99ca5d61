"""Runs CNI plugins and iptables under the node's network lock."""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from steppe.model.errors import Unavailable

TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.05


def system_path() -> str:
    """PATH with the sbin directories added, which hold iptables and which services often lack."""
    return f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


def is_installed(program: str) -> bool:
    return shutil.which(program, path=system_path()) is not None


class NetworkLock:
    """The held lock on a node's networks, which runs programs.

    They inherit the lock, so an agent that restarts after a kill waits for those that are still
    running.
    """

    def __init__(self, lock: int) -> None:
        self._lock = lock

    def run(
        self, argv: Sequence[str], stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        with subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "PATH": system_path(), **(env or {})},
            pass_fds=[self._lock],
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(stdin, TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise Unavailable(f"{argv[0]} did not finish within {TIMEOUT_SECONDS} s") from None
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)


@contextlib.contextmanager
def lock_networks(lock_file: Path) -> Iterator[NetworkLock]:
    with lock_file.open("ab") as lock:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        # After that, assume that the holder hangs.
        while not _try_lock(lock.fileno()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        try:
            yield NetworkLock(lock.fileno())
        finally:
            # So that a hung holder cannot delay the next caller too.
            lock_file.unlink(missing_ok=True)


def error_output(done: subprocess.CompletedProcess[bytes]) -> str:
    said = (done.stderr or done.stdout).decode(errors="replace").strip()
    return said[:500] or f"exit status {done.returncode}"


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
