"""Lets a crowd of nodes in a few at a time, as when all come back to a restarted server.

Those outside have sent no reports yet, so they take little memory, and one that tires of waiting
has cost next to nothing.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

_JOINING_AT_ONCE = 64
_MAX_HOLD_SECONDS = 1  # then a slow node carries on, but keeps no other out


class Door:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_JOINING_AT_ONCE)

    @contextlib.asynccontextmanager
    async def passage(self) -> AsyncIterator[Callable[[], None]]:
        """Gives what to call once the node is through."""
        await self._slots.acquire()
        with contextlib.ExitStack() as held:
            held.callback(self._slots.release)
            held.callback(
                asyncio.get_running_loop().call_later(_MAX_HOLD_SECONDS, held.close).cancel
            )
            yield held.close
