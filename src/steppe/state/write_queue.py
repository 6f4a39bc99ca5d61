"""The queue of transactions that wait for the writer, and how it is cut into batches."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from steppe.model.time import MILLISECOND, Clock

_FEWEST, _MOST, _LONGEST = 4, 256, 10 * MILLISECOND  # limits of a batch: transactions, and time
_BACKGROUND_EVERY = 16  # controllers get one transaction in this many, whatever the load
_BUSY, _RECENT = 8, 4  # busy: this many API writes over this many batches


class WriteRequest(NamedTuple):
    """A transaction's work, and the future that gets its result."""

    work: Callable[[Any], Any]
    reply: asyncio.Future[Any]


class LongWriteRequest(WriteRequest):
    """A transaction that is built in steps. It has a batch to itself."""


class WriteQueue:
    """Under load, API writes go first. Controllers still get every 16th transaction."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.foreground: deque[WriteRequest] = deque()  # from API callers and nodes
        self.background: deque[WriteRequest] = deque()  # from controllers
        self._demand: deque[int] = deque(maxlen=_RECENT)  # foreground length at each batch's start
        self._taken = 0  # transactions in the last batch
        self._since_background = _BACKGROUND_EVERY  # transactions, across batches

    def __len__(self) -> int:
        return len(self.foreground) + len(self.background)

    def drain(self) -> Iterator[WriteRequest]:
        while self:
            yield (self.foreground or self.background).popleft()

    def take_long(self) -> WriteRequest | None:
        """Take the next request if it is a long one."""
        return self.foreground.popleft() if self._is_long_next() else None

    def batch(self) -> Iterator[WriteRequest]:
        """Take the next batch. It blocks the event loop, so it has a time limit after a few."""
        self._demand.append(len(self.foreground))
        is_busy, deadline = sum(self._demand) >= _BUSY, self._clock() + _LONGEST
        # When busy, take half the callers: the disk writes theirs while the loop serves the rest.
        half = max(_BUSY, (len(self.foreground) + self._taken) // 2)
        most, self._taken = min(half + 1, _MOST) if is_busy else _MOST, 0
        while self._taken < (_FEWEST if self._clock() > deadline else most):
            if not (queue := self._next_queue(is_busy)):
                return
            self._taken += 1
            self._since_background = 1 if queue is self.background else self._since_background + 1
            yield queue.popleft()

    def _next_queue(self, is_busy: bool) -> deque[WriteRequest] | None:
        if self.background and self._since_background >= _BACKGROUND_EVERY:
            return self.background
        if self.foreground and not self._is_long_next():
            return self.foreground
        return None if is_busy and self._taken else self.background

    def _is_long_next(self) -> bool:
        return bool(self.foreground) and isinstance(self.foreground[0], LongWriteRequest)
