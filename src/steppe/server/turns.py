"""Paces what a commit sets off, so that telling thousands of nodes holds up nothing else."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import NoReturn

_EFFORT_PER_TURN = 400  # in allocations sent


class Turns:
    def __init__(self) -> None:
        self._line: deque[Callable[[], int]] = deque()
        self._joined = asyncio.Event()

    def ask(self, begin: Callable[[], int]) -> None:
        """`begin` is called in its turn, and gives the effort of what it has begun."""
        self._line.append(begin)
        self._joined.set()

    async def run(self) -> NoReturn:
        try:
            while True:
                await self._joined.wait()
                effort = 0
                while self._line and effort < _EFFORT_PER_TURN:
                    effort += self._line.popleft()()
                if not self._line:
                    self._joined.clear()
                await asyncio.sleep(0)
        finally:
            self._line.clear()
