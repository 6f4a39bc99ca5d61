"""Paces what a commit sets off, so that telling thousands of nodes holds up nothing else."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from steppe.state.steps import slices

_PER_TURN = 8  # of the event loop
_LONGEST_REST_SECONDS = 2


class Turns:
    def __init__(self, rest_seconds_per_node: float = 0) -> None:
        """Over a rest, news for a node gathers into one message, which costs less than several."""
        self._rest_seconds_per_node = rest_seconds_per_node
        self._line: dict[Callable[[], None], None] = {}
        self._joined = asyncio.Event()

    def ask(self, wake: Callable[[], None]) -> None:
        self._line[wake] = None
        self._joined.set()

    async def run(self) -> NoReturn:
        while True:
            await self._joined.wait()
            self._joined.clear()
            line, self._line = self._line, {}
            for some in slices(line, _PER_TURN):
                for wake in some:
                    wake()
                await asyncio.sleep(0)
            await asyncio.sleep(min(len(line) * self._rest_seconds_per_node, _LONGEST_REST_SECONDS))
