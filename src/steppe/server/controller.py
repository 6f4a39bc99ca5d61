"""The loop that all controllers share: wake by key, converge that key, and set a timer for it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic, NoReturn, TypeAlias

from steppe.base.loops import report_fault, retry_forever
from steppe.model.errors import Unavailable
from steppe.model.time import MILLISECOND, MINUTE, SECOND, Instant
from steppe.state.store import Store
from steppe.state.table import K, Table
from steppe.state.tables import State
from steppe.state.transaction import Commit, Transaction

log = logging.getLogger(__name__)

AffectedKeys: TypeAlias = Callable[[State, Commit], Iterable[K]]

_RETRY_WRITE = 2 * SECOND
_RETRY_FAULT = MINUTE
_LONGEST_SLEEP = MINUTE  # deadlines are on the wall clock, which may jump


class Controller(Generic[K]):
    """Calls `converge` in a transaction for each key that is woken.

    `converge` returns the time at which to call it again, or None to wait for the next wake.
    """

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

    def follow(
        self, affected_keys: AffectedKeys[K], stored: Commit, *tables: Table[Any, Any]
    ) -> None:
        """Wake the keys that `stored` affects, and then those of each commit to the tables."""
        self._wake_for(affected_keys, stored)
        self._store.subscribe(partial(self._wake_for, affected_keys), *tables)

    async def run(self) -> None:
        try:
            await retry_forever(self._name, self._keep_converging)
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _wake_for(self, affected_keys: AffectedKeys[K], commit: Commit) -> None:
        state = self._store.state
        try:
            self.wake(affected_keys(state, commit))
        except Exception as error:
            report_fault(self._name, error)
            for change in commit.changes:  # one by one, so that a bad record holds up no other
                with contextlib.suppress(Exception):
                    self.wake(affected_keys(state, Commit(commit.index, (change,))))

    async def _keep_converging(self) -> NoReturn:
        while True:
            await self._woken.wait()
            self._woken.clear()
            keys, self._due = list(self._due), {}
            try:
                # One transaction for each key, so that a fault stays with it. They share an fsync.
                passes = [self._store.transact_background(partial(self._pass, key)) for key in keys]
                outcomes = await asyncio.gather(*passes, return_exceptions=True)
                for key, outcome in zip(keys, outcomes, strict=True):
                    self._set_timer(key, self._next_due(key, outcome))
            except Exception:
                self.wake(keys)  # for the retry
                raise

    def _pass(self, key: K, tx: Transaction) -> Instant | None:
        return self._converge(tx, key)

    def _next_due(self, key: K, outcome: Instant | BaseException | None) -> Instant | None:
        if isinstance(outcome, Unavailable):
            log.warning("%s: %s must wait: %s", self._name, key, outcome)
            return self._store.clock() + _RETRY_WRITE
        if isinstance(outcome, BaseException):
            report_fault(self._name, outcome, "" if key is None else str(key))
            return self._store.clock() + _RETRY_FAULT
        return outcome

    def _set_timer(self, key: K, when: Instant | None) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if when is None:
            return
        if (delay := when - self._store.clock()) <= 0:
            self.wake([key])
        else:
            seconds = (min(delay, _LONGEST_SLEEP) + MILLISECOND) / SECOND
            self._timers[key] = asyncio.get_running_loop().call_later(seconds, self.wake, [key])
