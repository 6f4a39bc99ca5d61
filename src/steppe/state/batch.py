"""Transactions that have run, and wait to share one write to the journal."""

import asyncio
from collections.abc import Callable, Iterable
from random import Random
from typing import Any, NamedTuple, TypeVar

from steppe.model.errors import Unavailable
from steppe.model.time import Clock
from steppe.state import entries as codec
from steppe.state import registry, summaries
from steppe.state.backlog import Request
from steppe.state.journal import Entry
from steppe.state.steps import SLICE, Steps, run_cooperatively, slices
from steppe.state.tables import State
from steppe.state.transaction import Bulk, Commit, Transaction, undo

T = TypeVar("T")


class _Outcome(NamedTuple):
    reply: asyncio.Future[Any]
    result: Any
    error: Exception | None


class Batch:
    """Whenever the event loop has a turn, the tables are as it found them."""

    def __init__(self, state: State, clock: Clock, rng: Random) -> None:
        self._state, self._clock, self._rng = state, clock, rng
        self.commits: list[Commit] = []
        self.entries: list[Entry] = []
        self._outcomes: list[_Outcome] = []

    @property
    def _ends_large(self) -> bool:
        """A large commit ends its batch, and is encoded between turns of the event loop."""
        return bool(self.commits) and len(self.commits[-1].changes) > SLICE

    async def run(self, requests: Iterable[Request]) -> None:
        """Each sees the writes of those before it."""
        for request in requests:
            if not request.reply.done():
                self._outcomes.append(self._run_one(request))
            if self._ends_large:
                break
        for commit in reversed(self.commits):
            undo(self._state, commit)
        if self._ends_large:
            try:
                self.entries += await codec.encode_cooperatively(self.commits[-1])
            except Exception as error:  # it came last, so nothing rests on it
                self.commits.pop()
                self._outcomes[-1] = _Outcome(self._outcomes[-1].reply, None, error)

    async def run_long(self, request: Request) -> None:
        if request.reply.done():
            return
        try:
            result, commit = await run_cooperatively(self._steps(request.work))
            self.entries = await codec.encode_cooperatively(commit)
        except Exception as error:
            self._outcomes.append(_Outcome(request.reply, None, error))
        else:
            self.commits = [commit] if commit.changes else []
            self._outcomes.append(_Outcome(request.reply, result, None))

    def answer(self) -> None:
        for reply, result, error in self._outcomes:
            if reply.done():
                continue  # its caller has gone
            if error:
                reply.set_exception(error)
            else:
                reply.set_result(result)

    def refuse(self, error: Unavailable) -> None:
        """All of them: a refusal too may have rested on a write that is now gone."""
        self._outcomes = [
            _Outcome(each.reply, None, type(error)(str(error))) for each in self._outcomes
        ]
        self.answer()

    def _run_one(self, request: Request) -> _Outcome:
        tx = Transaction(self._state, self._clock(), self._rng)
        try:
            result = request.work(tx)
            if not tx.has_changes:
                return _Outcome(request.reply, result, None)
            _follow_through(tx, summaries.Shifts(self._state))
            commit = tx.commit()
            if len(commit.changes) <= SLICE:
                self.entries += codec.encode(commit)
        except Exception as error:  # it belongs to this caller, not to the writer
            undo(self._state, tx.commit())
            return _Outcome(request.reply, None, error)
        self.commits.append(commit)
        self._state.index = commit.index
        return _Outcome(request.reply, result, None)

    def _steps(
        self, prepare: Callable[[Bulk], Steps[Callable[[Transaction], T]]]
    ) -> Steps[tuple[T, Commit]]:
        state = self._state
        bulk, shifts = Bulk(state, self._clock(), self._rng), summaries.Shifts(state)
        work = yield from prepare(bulk)
        for changes in slices(bulk.changes_to(state.allocations)):
            registry.refresh(bulk, changes)
            shifts.add(changes)
            yield
        tx = Transaction(state, bulk.now, self._rng)
        try:
            result = work(tx)
            _follow_through(tx, shifts)
        finally:
            undo(state, tx.commit())
        return result, tx.commit(beside=bulk)


def _follow_through(tx: Transaction, shifts: summaries.Shifts) -> None:
    if not tx.is_restore:
        registry.refresh(tx, tx.changes_to(tx.state.allocations))
        summaries.refresh(tx, shifts)
