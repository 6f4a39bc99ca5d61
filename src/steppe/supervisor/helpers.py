"""Starts short-lived helper programs. Only the agent imports this, never a shim."""

import asyncio
import contextlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, CompletedProcess

import steppe

_RUN_MODULE = (
    "import runpy, sys; sys.path.insert(0, sys.argv[1]); "
    "runpy.run_module(sys.argv[2], run_name='__main__')"
)


def python_module(name: str, *options: str) -> list[str]:
    """The command that runs one of Steppe's modules from the same files as this process."""
    root = Path(steppe.__path__[0]).parent
    return [sys.executable, "-P", *options, "-c", _RUN_MODULE, str(root), name]


async def run_helper(
    command: Sequence[str], *, given: bytes = b"", env: Mapping[str, str] | None = None
) -> CompletedProcess[bytes]:
    """Runs a command to its end, and kills it if the caller is cancelled. Raises OSError."""
    helper = await asyncio.create_subprocess_exec(
        *command, env=env, stdin=PIPE if given else DEVNULL, stdout=PIPE, stderr=PIPE
    )
    try:
        output, errors = await helper.communicate(given or None)
    finally:
        with contextlib.suppress(ProcessLookupError):
            helper.kill()
        code = await helper.wait()
    return CompletedProcess(command, code, output, errors)
