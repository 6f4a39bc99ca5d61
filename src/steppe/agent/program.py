"""Running from a private copy of Steppe's own files, so that an install cannot change them.

An agent imports some modules only when it needs them, and starts helper processes for as long as
it runs. Without the copy, those would be of whichever release is installed by then.
"""

import contextlib
import hashlib
import importlib.util
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import steppe
from steppe.supervisor import durable

log = logging.getLogger(__name__)

_DIRECTORY = "program"
# Helper processes import these at every start, so the archive includes their bytecode.
# The agent compiles the other modules once, if it needs them at all.
_WITH_BYTECODE = ("artifacts", "model", "protocol", "supervisor", "templates")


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
            _pack(draft, root, list(map(Path, names)))
    return archive


def _pack(archive: Path, root: Path, files: list[Path]) -> None:
    import zipfile  # only needed at the first start after an install

    with zipfile.ZipFile(
        archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as packed:
        for file in files:
            packed.write(file, name := file.relative_to(root))
            if file.suffix == ".py" and name.parts[1] in _WITH_BYTECODE:
                with contextlib.suppress(FileNotFoundError):
                    packed.write(importlib.util.cache_from_source(file), f"{name}c")


def _import_from(root: Path) -> None:
    """Make later imports of Steppe's modules load from `root`, a directory or an archive."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == steppe.__name__ and hasattr(module, "__path__"):
            module.__path__ = [str(root.joinpath(*name.split(".")))]
