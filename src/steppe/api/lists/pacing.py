"""Long work on the event loop, cut into slices so that short requests pass between them."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

SLICE_SECONDS = 0.003


class Pacer:
    """All long requests share one slice in each turn of the loop, however many they are."""

    def __init__(self) -> None:
        self._slice_ends: float | None = None
        self._queue = asyncio.Lock()

    def is_due(self) -> bool:
        if self._slice_ends is None:
            self._slice_ends = perf_counter() + SLICE_SECONDS
            asyncio.get_running_loop().call_soon(self._next_turn)
        return perf_counter() > self._slice_ends

    async def pace(self) -> None:
        """Call it before each step of the work."""
        if self.is_due():
            async with self._queue:
                await asyncio.sleep(0)
                while self.is_due():
                    await asyncio.sleep(0)

    async def slices(self, items: Iterable[T], size: int = 256) -> AsyncIterator[list[T]]:
        """The items as they are at the first step."""
        held = list(items)
        for start in range(0, len(held), size):
            await self.pace()
            yield held[start : start + size]

    def _next_turn(self) -> None:
        self._slice_ends = None
