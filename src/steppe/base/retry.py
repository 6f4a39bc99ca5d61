"""The pause between the tries of something that keeps failing."""

import asyncio


class Backoff:
    """Pauses, in seconds, that double from `first` up to `longest`."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest, self._next = first, longest, first

    def next(self) -> float:
        pause, self._next = self._next, min(2 * self._next, self._longest)
        return pause

    async def wait(self) -> None:
        await asyncio.sleep(self.next())

    def reset(self) -> None:
        """Call it after a success."""
        self._next = self._first
