"""The transactions that wait for the writer, and which of them share its next write."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from steppe.model.time import MILLISECOND, Clock

_FEWEST, _MOST, _LONGEST = 4, 256, 10 * MILLISECOND  # of a batch
_CHORE_EVERY = 16  # chores have one place in so many, however many callers wait
_CROWD, _RECENT = 8, 4  # with so many callers over so many batches, chores get no more than that


class Request(NamedTuple):
    work: Callable[[Any], Any]
    reply: asyncio.Future[Any]


class LongRequest(Request):
    """It is written alone."""


class Backlog:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.calls: deque[Request] = deque()  # someone waits for the answer
        self.chores: deque[Request] = deque()
        self._demand: deque[int] = deque(maxlen=_RECENT)  # calls at each batch's start
        self._taken = 0  # by the last batch
        self._since_chore = _CHORE_EVERY  # places, in this batch and those before

    def __len__(self) -> int:
        return len(self.calls) + len(self.chores)

    def drain(self) -> Iterator[Request]:
        while self:
            yield (self.calls or self.chores).popleft()

    def long(self) -> Request | None:
        """If it is the turn of one."""
        return self.calls.popleft() if self._is_long_next() else None

    def batch(self) -> Iterator[Request]:
        """It holds the event loop while it runs, so once it has a few, it ends on time."""
        self._demand.append(len(self.calls))
        is_crowded, deadline = sum(self._demand) >= _CROWD, self._clock() + _LONGEST
        # Half of a crowd at a time, so that the disk works for one half and the loop for the other.
        half = max(_CROWD, (len(self.calls) + self._taken) // 2)
        most, self._taken = min(half + 1, _MOST) if is_crowded else _MOST, 0
        while self._taken < (_FEWEST if self._clock() > deadline else most):
            if not (queue := self._next_queue(is_crowded)):
                return
            self._taken += 1
            self._since_chore = 1 if queue is self.chores else self._since_chore + 1
            yield queue.popleft()

    def _next_queue(self, is_crowded: bool) -> deque[Request] | None:
        if self.chores and self._since_chore >= _CHORE_EVERY:
            return self.chores
        if self.calls and not self._is_long_next():
            return self.calls
        return None if is_crowded and self._taken else self.chores

    def _is_long_next(self) -> bool:
        return bool(self.calls) and isinstance(self.calls[0], LongRequest)
