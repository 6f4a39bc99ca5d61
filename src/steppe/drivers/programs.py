"""Helpers for drivers that run a program: its execute permission and its log settings."""

import contextlib
import os
import stat
from pathlib import Path

from steppe.drivers import descriptors
from steppe.drivers.driver import LaunchSpec
from steppe.supervisor.requests import LogSettings


def make_executable(path: str | Path, alloc_root: Path) -> None:
    """Makes a file inside the allocation executable, which artifacts and templates are not."""
    with contextlib.suppress(OSError), descriptors.closing(os.open(path, os.O_PATH)) as file:
        opened = Path(f"/proc/self/fd/{file}")  # cannot be swapped for a link after the check
        mode = opened.stat().st_mode
        if stat.S_ISREG(mode) and ~mode & 0o111 and opened.readlink().is_relative_to(alloc_root):
            opened.chmod(mode & 0o777 | 0o111)


def log_settings(spec: LaunchSpec) -> LogSettings | None:
    if spec.logs.disabled:
        return None
    size = spec.logs.max_file_size_mb * 2**20
    return LogSettings(str(spec.directories.logs), spec.task, spec.logs.max_files, size)
