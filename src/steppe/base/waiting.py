"""Waiting for a condition or a moment, without polling."""

import asyncio
import contextlib
from collections.abc import Callable

from steppe.model.time import MILLISECOND, MINUTE, SECOND, Clock, Instant

_LONGEST_SLEEP = MINUTE  # deadlines are on the wall clock, which may jump


class Changes:
    """Whoever changes something announces it; whoever waits then looks again."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def announce(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._next.wait()

    async def until_due(self, due: Callable[[], Instant | None], clock: Clock) -> None:
        """`due` gives the moment to wait for, or None while there is none."""
        while (moment := due()) is None or (left := moment - clock()) > 0:
            seconds = None if moment is None else (min(left, _LONGEST_SLEEP) + MILLISECOND) / SECOND
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._next.wait()
