"""Cutting long work on the event loop into time slices, so that short requests run in between."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from time import perf_counter
from typing import TypeVar

from steppe.state.steps import Steps, run_cooperatively

T = TypeVar("T")

SLICE_SECONDS = 0.003


class RequestPacer:
    """Gives all long requests together one time slice in each iteration of the event loop."""

    def __init__(self) -> None:
        self._slice_ends: float | None = None
        self._queue = asyncio.Lock()

    def is_due(self) -> bool:
        """Whether the current time slice is used up."""
        if self._slice_ends is None:
            self._slice_ends = perf_counter() + SLICE_SECONDS
            asyncio.get_running_loop().call_soon(self._next_turn)
        return perf_counter() > self._slice_ends

    async def pace(self) -> None:
        """Wait for the next time slice if this one is used up. Call it before each step."""
        if self.is_due():
            async with self._queue:
                await asyncio.sleep(0)
                while self.is_due():
                    await asyncio.sleep(0)

    async def slices(self, items: Iterable[T], size: int = 256) -> AsyncIterator[list[T]]:
        """Yield the items in paced batches, from a copy that is taken at the first step."""
        held = list(items)
        for start in range(0, len(held), size):
            await self.pace()
            yield held[start : start + size]

    async def run(self, steps: Steps[T]) -> T:
        """Run a long computation, which gives way only when the time slice is used up."""
        return await run_cooperatively(steps, self.pace)

    def _next_turn(self) -> None:
        self._slice_ends = None
