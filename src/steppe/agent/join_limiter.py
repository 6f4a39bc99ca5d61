"""Limits how many nodes join at once, as when all reconnect to a restarted server.

A waiting node has sent no report yet, so it takes little memory, and costs almost nothing if it
gives up.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

_JOINING_AT_ONCE = 64
_MAX_HOLD_SECONDS = 1  # after this a slow node goes on joining, but its slot is freed


class JoinLimiter:
    """A semaphore for joining nodes, whose slots are released after a time limit."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_JOINING_AT_ONCE)

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[Callable[[], None]]:
        """Wait for a slot. Yields the function that frees it, to call once the node has joined."""
        await self._slots.acquire()
        with contextlib.ExitStack() as held:
            held.callback(self._slots.release)
            held.callback(
                asyncio.get_running_loop().call_later(_MAX_HOLD_SECONDS, held.close).cancel
            )
            yield held.close
