"""The loop that every controller shares: wake by key, converge, and say when to look again."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Generic, NoReturn

from steppe.model.errors import Unavailable
from steppe.model.time import MILLISECOND, MINUTE, SECOND, Instant
from steppe.state.store import Store
from steppe.state.table import K
from steppe.state.transaction import Transaction

log = logging.getLogger(__name__)

_RETRY_WRITE = 2 * SECOND
_RETRY_FAULT = MINUTE
_LONGEST_SLEEP = MINUTE  # deadlines are on the wall clock, which may jump


class Controller(Generic[K]):
    def __init__(
        self, name: str, store: Store, converge: Callable[[Transaction, K], Instant | None]
    ) -> None:
        self._name, self._store, self._converge = name, store, converge
        self._due: dict[K, None] = {}  # a set that keeps its order
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._woken = asyncio.Event()

    def wake(self, keys: Iterable[K]) -> None:
        for key in keys:
            self._due[key] = None
            self._woken.set()

    async def run(self) -> NoReturn:
        try:
            while True:
                await self._woken.wait()
                self._woken.clear()
                keys, self._due = list(self._due), {}
                # One transaction each, so that a fault stays with its key. They share an fsync.
                passes = [self._store.transact_background(partial(self._pass, key)) for key in keys]
                outcomes = await asyncio.gather(*passes, return_exceptions=True)
                for key, outcome in zip(keys, outcomes, strict=True):
                    self._look_again(key, self._next_look(key, outcome))
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _pass(self, key: K, tx: Transaction) -> Instant | None:
        return self._converge(tx, key)

    def _next_look(self, key: K, outcome: Instant | BaseException | None) -> Instant | None:
        if isinstance(outcome, Unavailable):
            log.warning("%s: %s must wait: %s", self._name, key, outcome)
            return self._store.clock() + _RETRY_WRITE
        if isinstance(outcome, BaseException):
            log.error("%s: %s failed", self._name, key, exc_info=outcome)
            return self._store.clock() + _RETRY_FAULT
        return outcome

    def _look_again(self, key: K, when: Instant | None) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if when is None:
            return
        if (delay := when - self._store.clock()) <= 0:
            self.wake([key])
        else:
            seconds = (min(delay, _LONGEST_SLEEP) + MILLISECOND) / SECOND
            self._timers[key] = asyncio.get_running_loop().call_later(seconds, self.wake, [key])
