"""The process that writes the agent's copy of its own files: see `steppe.agent.program`.

Its last two arguments are the archive and the root. Standard input lists the files, split by NULs.
"""

import contextlib
import importlib.util
import os
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path

# Helper processes and the node import these at every start, so the archive has their bytecode.
# The agent compiles the other modules once, if it needs them at all.
_WITH_BYTECODE = frozenset({
    "artifacts", "consul", "discovery", "drivers", "mesh", "model", "protocol", "supervisor",
    "templates",
})  # fmt: skip


def pack(archive: Path, root: Path, files: Iterable[Path]) -> None:
    with zipfile.ZipFile(
        archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as packed:
        for file in files:
            packed.write(file, name := file.relative_to(root))
            if file.suffix == ".py" and not _WITH_BYTECODE.isdisjoint(name.parts[:-1]):
                with contextlib.suppress(FileNotFoundError):
                    packed.write(importlib.util.cache_from_source(file), f"{name}c")


if __name__ == "__main__":
    listed = os.fsdecode(sys.stdin.buffer.read()).split("\0")
    try:
        pack(Path(sys.argv[-2]), Path(sys.argv[-1]), map(Path, listed))
    except OSError as error:
        sys.exit(str(error))
