"""Waiting for a condition or a moment, without polling."""

import asyncio
from collections.abc import Callable

from steppe.model.time import MILLISECOND, MINUTE, SECOND, Clock, Instant

_LONGEST_SLEEP = MINUTE  # deadlines are on the wall clock, which may jump


class Changes:
    """Whoever changes something announces it, and whoever waits for that is woken.

    Conditions are tested once the announcer has yielded, so they never see half of a change.
    """

    __slots__ = ("_is_announced", "_waiters")

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._is_announced = False

    def announce(self) -> None:
        if self._waiters and not self._is_announced:
            self._is_announced = True
            next(iter(self._waiters)).get_loop().call_soon(self._wake_ready)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._wait(condition)

    async def until_due(self, due: Callable[[], Instant | None], clock: Clock) -> None:
        """`due` gives the moment to wait for, or None while there is none."""
        while (moment := due()) is None or (left := moment - clock()) > 0:
            seconds = None if moment is None else (min(left, _LONGEST_SLEEP) + MILLISECOND) / SECOND
            await self._wait(lambda: due() != moment, seconds)

    async def _wait(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        self._waiters[waiter := loop.create_future()] = condition
        timer = None if seconds is None else loop.call_later(seconds, _wake, waiter)
        try:
            await waiter
        finally:
            del self._waiters[waiter]
            if timer:
                timer.cancel()

    def _wake_ready(self) -> None:
        self._is_announced = False
        for waiter, condition in self._waiters.items():
            try:
                if not waiter.done() and condition():
                    waiter.set_result(None)
            except Exception as error:  # it belongs to the waiter
                waiter.set_exception(error)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
