"""Pacing tasks that start or end at the same moment."""

import asyncio
from collections.abc import Hashable

from steppe.base.fairness import KeyedSemaphore

_MOST_IN_A_TURN = 8


class StartThrottle:
    """Lets a few tasks go on in each turn of the event loop, so that heartbeats are not starved."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(_MOST_IN_A_TURN)
        self._of_jobs = KeyedSemaphore(_MOST_IN_A_TURN)

    async def wait(self, job: Hashable) -> None:
        async with self._of_jobs.of(job), self._places:
            await asyncio.sleep(0)
