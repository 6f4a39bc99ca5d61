"""Asking a short-lived program for an answer. For the agent: no keeper imports this."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from subprocess import DEVNULL, PIPE, CompletedProcess


async def run_helper(
    command: Sequence[str], *, given: bytes = b"", env: Mapping[str, str] | None = None
) -> CompletedProcess[bytes]:
    """It is killed if the caller gives up. Raises OSError."""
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
