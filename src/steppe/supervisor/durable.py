"""Files that outlast a power cut. Each function raises OSError."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a keeper would pay for it
    from pathlib import Path


def sync(path: str | os.PathLike[str]) -> None:
    """A file's contents, or a directory's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: "Path", data: bytes) -> None:
    """The file is whole or as it was, and private. For directories that no task can reach."""
    with replacing(path) as draft:
        draft.write_bytes(data)


@contextlib.contextmanager
def replacing(path: "Path") -> Iterator["Path"]:
    """The same, for a caller that fills an empty draft. It takes the file's place afterwards."""
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600, exist_ok=False)
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)
