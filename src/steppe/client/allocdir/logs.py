"""A task's rotated log files, read as one stream."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator

from steppe.client.allocdir.confinement import SHARED, AllocTree
from steppe.client.allocdir.files import POLL_SECONDS, OpenFile, open_directory, send_stream
from steppe.model.errors import Forbidden, Invalid, NotFound
from steppe.protocol.calls import Answering, Chunk, ReadLogs
from steppe.supervisor.rotation import log_numbers

_DIRECTORY = f"{SHARED}/logs"


async def answer_logs(tree: AllocTree, call: ReadLogs, channel: Answering) -> None:
    """Answer the call. Raises SteppeError, or ChannelClosed if the caller hangs up.

    Following goes on through restarts of the task, until the allocation's directory is removed.
    """
    log = _Log(tree, f"{call.task}.{call.stream}.")
    if not (sizes := log.sizes()):
        raise NotFound(
            f'task "{call.task}" has no logs: it has not started yet, or its logs are disabled'
        )
    number, offset = _position(sizes, call)
    await send_stream(log.read(number, offset, None if call.follow else max(sizes)), channel)


def _position(sizes: dict[int, int], call: ReadLogs) -> tuple[int, int]:
    """The file to begin with, and where in it. Offsets count only what has been kept."""
    ahead = max(0, call.offset if call.origin == "start" else sum(sizes.values()) - call.offset)
    for number, size in sizes.items():
        if ahead <= size:
            return number, ahead
        ahead -= size
    return max(sizes.items())


class _Log:
    def __init__(self, tree: AllocTree, prefix: str) -> None:
        self._tree, self._prefix = tree, prefix

    def sizes(self) -> dict[int, int]:
        sizes = {}
        for number in self._numbers():
            if file := self._open(number):
                with file:
                    sizes[number] = file.size()
        return sizes

    async def read(self, number: int, offset: int, last: int | None) -> AsyncGenerator[Chunk, None]:
        while last is None or number <= last:
            if file := self._open(number):
                with file:
                    file.offset = offset
                    async for chunk in self._read_file(file, number, follow=last is None):
                        yield chunk
            offset = 0
            if (later := self._after(number)) is not None:
                number = later
            elif last is None and self._tree.root.exists():  # deleted, to come back on more output
                await asyncio.sleep(POLL_SECONDS)
            else:
                return

    async def _read_file(
        self, file: OpenFile, number: int, *, follow: bool
    ) -> AsyncGenerator[Chunk, None]:
        while True:
            # Asked before reading: once a later file is there, this one is complete.
            complete = not follow or file.is_deleted() or self._after(number) is not None
            async for chunk in file.read_on():
                yield chunk
            if complete:
                return
            await asyncio.sleep(POLL_SECONDS)

    def _after(self, number: int) -> int | None:
        return next((later for later in self._numbers() if later > number), None)

    def _numbers(self) -> list[int]:
        with contextlib.suppress(NotFound), open_directory(self._tree, _DIRECTORY) as directory:
            return log_numbers(os.listdir(directory), self._prefix)  # noqa: PTH208 - a descriptor
        return []

    def _open(self, number: int) -> OpenFile | None:
        """None if it has been rotated away, or a task has put something else under its name."""
        with contextlib.suppress(NotFound, Invalid, Forbidden):
            return OpenFile(self._tree, f"{_DIRECTORY}/{self._prefix}{number}")
        return None
