"""Waiting for a condition or a moment, without polling."""

import asyncio
import contextlib
from collections.abc import Callable

from steppe.model.time import MILLISECOND, MINUTE, SECOND, Clock, Instant

_LONGEST_SLEEP = MINUTE  # deadlines are on the wall clock, which may jump


class Changes:
    """Whoever changes something announces it; whoever waits then looks again."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def announce(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._next()

    async def until_due(self, due: Callable[[], Instant | None], clock: Clock) -> None:
        """`due` gives the moment to wait for, or None while there is none."""
        while (moment := due()) is None or (left := moment - clock()) > 0:
            if moment is None:
                await self._next()
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout((min(left, _LONGEST_SLEEP) + MILLISECOND) / SECOND):
                    await self._next()

    async def _next(self) -> None:
        waiters = self._waiters
        waiters.append(waiter := asyncio.get_running_loop().create_future())
        try:
            await waiter
        except asyncio.CancelledError:
            waiters.remove(waiter)
            raise
