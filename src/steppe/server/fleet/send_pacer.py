"""Pacing messages to nodes, so that sending to thousands of them holds up nothing else."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from steppe.state.steps import slices

_AT_ONCE = 8  # sessions to wake in one pass of the event loop
_LONGEST_PAUSE_SECONDS = 2


class SendPacer:
    """Wakes sessions' senders a few at a time, with an optional pause after each round."""

    def __init__(self, pause_seconds_per_node: float = 0) -> None:
        """During the pause a node's changes gather into one message, which is cheaper to send."""
        self._pause_seconds_per_node = pause_seconds_per_node
        self._queue: dict[Callable[[], None], None] = {}
        self._filled = asyncio.Event()

    def enqueue(self, wake: Callable[[], None]) -> None:
        self._queue[wake] = None
        self._filled.set()

    async def run(self) -> NoReturn:
        while True:
            await self._filled.wait()
            self._filled.clear()
            queue, self._queue = self._queue, {}
            for some in slices(queue, _AT_ONCE):
                for wake in some:
                    wake()
                await asyncio.sleep(0)
            await asyncio.sleep(
                min(len(queue) * self._pause_seconds_per_node, _LONGEST_PAUSE_SECONDS)
            )
