"""Writes files so that they survive a power cut. Each function raises OSError."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # importing pathlib would cost every shim memory
    from pathlib import Path


def sync(path: str | os.PathLike[str]) -> None:
    """Flushes a file's contents, or a directory's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: "Path", data: bytes) -> None:
    """Replaces the file atomically, with mode 0600. Only for directories that no task can reach."""
    with replacing(path) as temporary:
        temporary.write_bytes(data)


@contextlib.contextmanager
def replacing(path: "Path") -> Iterator["Path"]:
    """Like `write`, but yields an empty temporary file, which replaces `path` on exit."""
    temporary = path.with_name(f".{path.name}.new")
    temporary.unlink(missing_ok=True)
    temporary.touch(0o600, exist_ok=False)
    try:
        yield temporary
        sync(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync(path.parent)
