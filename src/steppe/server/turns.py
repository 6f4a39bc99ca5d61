"""Paces what a commit sets off, so that telling thousands of nodes holds up nothing else.

A few are told in each turn of the event loop. An idle server's turns take no time. On a busy one
a node waits longer, and so hears of more in one message, which costs far less than several.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import NoReturn

_PER_TURN = 4


class Turns:
    def __init__(self) -> None:
        self._line: deque[Callable[[], None]] = deque()
        self._joined = asyncio.Event()

    def ask(self, begin: Callable[[], None]) -> None:
        self._line.append(begin)
        self._joined.set()

    async def run(self) -> NoReturn:
        while True:
            await self._joined.wait()
            for _ in range(min(len(self._line), _PER_TURN)):
                self._line.popleft()()
            if not self._line:
                self._joined.clear()
            await asyncio.sleep(0)
