"""Lets a crowd of nodes in a few at a time, as when all come back to a restarted server.

Those outside have sent no reports yet, so they take little memory, and one that tires of waiting
has cost next to nothing.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

_WIDTH = 64
_LONGEST_STAY_SECONDS = 1  # then a slow node carries on, but keeps no other out


class Door:
    def __init__(self) -> None:
        self._room = asyncio.Semaphore(_WIDTH)

    @contextlib.asynccontextmanager
    async def passage(self) -> AsyncIterator[Callable[[], None]]:
        """Gives what to call once the node is through."""
        await self._room.acquire()
        with contextlib.ExitStack() as stay:
            stay.callback(self._room.release)
            stay.callback(
                asyncio.get_running_loop().call_later(_LONGEST_STAY_SECONDS, stay.close).cancel
            )
            yield stay.close
