"""Running from a private copy of Steppe's own files, so that an install cannot change them.

An agent imports some modules only when it needs them, and starts helper processes for as long as
it runs. Without the copy, those would be of whichever release is installed by then.
"""

import contextlib
import hashlib
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import steppe
from steppe.supervisor import durable
from steppe.supervisor.helpers import python_module

log = logging.getLogger(__name__)

_DIRECTORY = "program"


@contextlib.contextmanager
def pinned(data_dir: Path) -> Iterator[None]:
    """In the block, the package is imported from an archive in the data directory."""
    installed = Path(steppe.__path__[0]).parent
    try:
        _import_from(_archive_of(installed, data_dir.absolute() / _DIRECTORY))
    except OSError as error:  # a full disk must not stop the agent from managing its tasks
        log.warning("stop this agent before an install, as it has no copy of its files: %s", error)
    try:
        yield
    finally:
        _import_from(installed)


def _archive_of(root: Path, directory: Path) -> Path:
    """The archive of the installed files. It is rebuilt at the first start after an install."""
    names, stamp = [], hashlib.sha256(sys.version.encode())
    for folder, folders, files in os.walk(root / steppe.__name__):
        folders[:] = sorted(each for each in folders if each != "__pycache__")
        for name in sorted(files):
            names.append(path := f"{folder}/{name}")
            found = os.stat(path)  # noqa: PTH116 - making the Path would cost more than the call
            stamp.update(os.fsencode(f"{path} {found.st_size} {found.st_mtime_ns}"))
    archive = directory / f"{stamp.hexdigest()[:16]}.zip"
    if not archive.exists():
        directory.mkdir(0o700, exist_ok=True)
        for earlier in directory.iterdir():
            earlier.unlink()
        with durable.replacing(archive) as draft:
            _pack(draft, root, names)
    return archive


def _pack(archive: Path, root: Path, files: list[str]) -> None:
    """Uses another process, since this one would keep the memory for as long as it runs."""
    command = [*python_module("steppe.agent.program_packer", "-S"), str(archive), str(root)]
    listed = os.fsencode("\0".join(files))
    done = subprocess.run(command, input=listed, capture_output=True, check=False)
    if done.returncode != 0:
        raise OSError(done.stderr.decode(errors="replace").strip())


def _import_from(root: Path) -> None:
    """Make later imports of Steppe's modules load from `root`, a directory or an archive."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == steppe.__name__ and hasattr(module, "__path__"):
            module.__path__ = [str(root.joinpath(*name.split(".")))]
