"""Waiting for a condition or a moment, without polling."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from steppe.model.errors import Refusal
from steppe.model.time import MILLISECOND, MINUTE, SECOND, Clock, Instant

log = logging.getLogger(__name__)

_LONGEST_SLEEP = MINUTE  # deadlines are on the wall clock, which may jump
_MOST_IN_A_TURN = 8
_FIRST_RETRY_SECONDS = 1
_LAST_RETRY_SECONDS = 30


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


class Turnstile:
    """Spreads a crowd over many turns of the event loop, so that heartbeats get theirs."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(_MOST_IN_A_TURN)

    async def pass_through(self) -> None:
        async with self._places:
            await asyncio.sleep(0)


async def persevere(what: str, work: Callable[[], Awaitable[None]]) -> None:
    """Repeat the work until it succeeds, so that its faults stay its own."""
    pause = _FIRST_RETRY_SECONDS
    while True:
        try:
            return await work()
        except Refusal as refusal:
            log.warning("%s must wait %s s: %s", what, pause, refusal)
        except Exception:
            log.exception("%s failed, and is tried again in %s s", what, pause)
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LAST_RETRY_SECONDS)
