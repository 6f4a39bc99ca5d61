"""The one writer. Nothing that is not durable can be seen from outside a transaction.

Waiting transactions run one after another on the real tables, without yielding, so each sees the
ones before it. They are then undone, written to the journal under one fsync, and applied again.
A long one has the writer to itself, and builds most of its writes aside while readers carry on.

Where servers share a journal, one store leads. The others refuse writes and replay its commits.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from random import Random
from typing import Any, NamedTuple, NoReturn, TypeVar

from steppe import meters
from steppe.model.errors import Unavailable
from steppe.model.time import Clock
from steppe.state import entries as codec
from steppe.state import registry, summaries
from steppe.state.backlog import Backlog, LongRequest, Request
from steppe.state.journal import Entry, Journal, NotLeader
from steppe.state.steps import SLICE, Steps, gently, slices
from steppe.state.table import Table
from steppe.state.transaction import Bulk, Commit, Transaction, apply, undo

T = TypeVar("T")

# Raise it, with a migration, for any change to a stored record but a new field with a default.
FORMAT_VERSION = 1


class _Staged(NamedTuple):
    reply: asyncio.Future[Any]
    result: Any
    error: Exception | None


class _Subscription(NamedTuple):
    subscriber: Callable[[Commit], None]
    tables: frozenset[Table[Any, Any]]


class Store:
    def __init__(self, journal: Journal, clock: Clock, rng: Random) -> None:
        self.state = codec.load(journal.load())
        self.clock, self.rng = clock, rng
        self._journal = journal
        self._backlog = Backlog(clock)
        self._requested = asyncio.Event()
        self._writing = asyncio.Lock()
        self._why_not: Callable[[], str] | None = None  # set while it follows
        self._check_current: Callable[[], Awaitable[None]] = partial(asyncio.sleep, 0)
        self._subscribers: list[_Subscription] = []
        self._term_subscribers: list[_Subscription] = []
        self._watchers: dict[str, set[asyncio.Event]] = {name: set() for name in self.state.tables}

    def transact(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Run `work` and give its result once its writes are durable. If it raises, none stay."""
        return self._request(self._backlog.calls, Request, work)

    def transact_chore(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """The same, for a controller. It gives way to a crowd of callers, but never wholly."""
        return self._request(self._backlog.chores, Request, work)

    def transact_long(
        self, prepare: Callable[[Bulk], Steps[Callable[[Transaction], T]]]
    ) -> asyncio.Future[T]:
        """One commit of what `prepare` writes in steps, and of the work that it returns.

        The state stands still meanwhile. The work cannot see the bulk, and writes other records.
        """
        return self._request(self._backlog.calls, LongRequest, prepare)

    def _request(
        self, queue: deque[Request], kind: type[Request], work: Callable[[Any], Any]
    ) -> asyncio.Future[Any]:
        reply: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        if self._why_not:
            reply.set_exception(NotLeader(self._why_not()))
        else:
            queue.append(kind(work, reply))
            self._requested.set()
        return reply

    @property
    def waiting(self) -> int:
        """How many transactions have yet to run."""
        return len(self._backlog)

    def subscribe(self, subscriber: Callable[[Commit], None], *tables: Table[Any, Any]) -> None:
        """Have every durable commit passed to `subscriber`, in order. It must not block.

        If it names tables, it hears only of commits to one of them, and of restores.
        """
        self._subscribers.append(_Subscription(subscriber, frozenset(tables)))

    @contextlib.contextmanager
    def for_this_term(self) -> Iterator[None]:
        """Subscriptions made in the block, which must not yield, end when the store steps down."""
        lasting, self._subscribers = self._subscribers, self._term_subscribers
        try:
            yield
        finally:
            self._subscribers = lasting

    async def wait_for(self, tables: Iterable[Table[Any, Any]], ready: Callable[[], bool]) -> None:
        """Wait until `ready()`, asking again after each commit to one of the tables."""
        changed = asyncio.Event()
        with contextlib.ExitStack() as stack:
            for table in tables:
                self._watchers[table.name].add(changed)
                stack.callback(self._watchers[table.name].discard, changed)
            while not ready():
                changed.clear()
                await changed.wait()

    async def run(self) -> NoReturn:
        while True:
            await self._requested.wait()
            self._requested.clear()
            while self._backlog:
                async with self._writing:
                    with meters.timed("steppe.store.commit_ms"):
                        if request := self._backlog.long():
                            await self._write_long(request)
                        else:
                            await self._write()

    def lead(self, check_current: Callable[[], Awaitable[None]]) -> None:
        """An answer that needed no write waits for `check_current`: it too must not be stale."""
        self._why_not, self._check_current = None, check_current

    def refuse_writes(self, why: Callable[[], str]) -> None:
        """Until `lead`. Transactions that are still waiting are refused too."""
        self._why_not = why
        for request in self._backlog.drain():
            _answer(_Staged(request.reply, None, NotLeader(why())))

    async def step_down(self, why: Callable[[], str]) -> None:
        """Refuse writes, and let the one that is under way end. After this it can replay."""
        self.refuse_writes(why)
        async with self._writing:
            self._term_subscribers.clear()

    async def replay(self, batch: Sequence[Entry]) -> None:
        """Apply what the leader appended."""
        for entries in codec.split(batch):
            commit = await codec.decode(self.state, entries)
            await self._publish([commit])

    async def skip_to(self, entries: Sequence[Entry]) -> None:
        """Reach a later state, given whole, in one commit: those between are not to be had."""
        commit, indexes = await codec.difference(self.state, entries)
        apply(self.state, commit)
        for name, table in self.state.tables.items():
            table.index = indexes.get(name, 0)
        self._tell(commit)
        self._wake(self._watchers)
        await self._digest(commit.by_table)

    async def _write(self) -> None:
        commits: list[Commit] = []
        entries: list[Entry] = []
        staged: list[_Staged] = []
        for request in self._backlog.batch():
            if not request.reply.done():
                staged.append(self._stage(request, commits, entries))
            if _ends_large(commits):
                break
        for commit in reversed(commits):
            undo(self.state, commit)
        if _ends_large(commits):
            try:
                entries += await codec.encode_gently(commits[-1])
            except Exception as error:  # it came last, so nothing rests on it
                commits.pop()
                staged[-1] = _Staged(staged[-1].reply, None, error)
        await self._persist(commits, entries, staged)

    async def _write_long(self, request: Request) -> None:
        if request.reply.done():
            return
        try:
            result, commit = await gently(self._stage_long(request.work))
            entries = await codec.encode_gently(commit)
        except Exception as error:
            await self._persist([], [], [_Staged(request.reply, None, error)])
        else:
            commits = [commit] if commit.changes else []
            await self._persist(commits, entries, [_Staged(request.reply, result, None)])

    async def _persist(
        self, commits: list[Commit], entries: list[Entry], staged: list[_Staged]
    ) -> None:
        try:
            await (self._journal.append(entries) if commits else self._check_current())
        except Unavailable as error:
            # A refusal too may have rested on a write that is now gone.
            for each in staged:
                _answer(_Staged(each.reply, None, type(error)(str(error))))
        else:
            await self._publish(commits, staged)

    def _stage(self, request: Request, commits: list[Commit], entries: list[Entry]) -> _Staged:
        tx = Transaction(self.state, self.clock(), self.rng)
        try:
            result = request.work(tx)
            if not tx.has_changes:
                return _Staged(request.reply, result, None)
            _follow_through(tx, summaries.Shifts(self.state))
            commit = tx.commit()
            if len(commit.changes) <= SLICE:
                entries += codec.encode(commit)
        except Exception as error:  # it belongs to this caller, not to the writer
            undo(self.state, tx.commit())
            return _Staged(request.reply, None, error)
        commits.append(commit)
        self.state.index = commit.index
        return _Staged(request.reply, result, None)

    def _stage_long(
        self, prepare: Callable[[Bulk], Steps[Callable[[Transaction], T]]]
    ) -> Steps[tuple[T, Commit]]:
        state = self.state
        bulk, shifts = Bulk(state, self.clock(), self.rng), summaries.Shifts(state)
        work = yield from prepare(bulk)
        for changes in slices(bulk.changes_to(state.allocations)):
            registry.refresh(bulk, changes)
            shifts.add(changes)
            yield
        tx = Transaction(state, bulk.now, self.rng)
        try:
            result = work(tx)
            _follow_through(tx, shifts)
        finally:
            undo(state, tx.commit())
        return result, tx.commit(beside=bulk)

    async def _publish(self, commits: list[Commit], staged: Iterable[_Staged] = ()) -> None:
        for commit in commits:
            apply(self.state, commit)
            self._tell(commit)
        tables = dict.fromkeys(table for commit in commits for table in commit.by_table)
        self._wake(table.name for table in tables)
        for each in staged:
            _answer(each)
        await self._digest(tables)

    async def _digest(self, tables: Iterable[Table[Any, Any]]) -> None:
        """Bring the indexes up to date, so that no reader has to."""
        for table in tables:
            for feed in table.feeds:
                while len(feed.behind) > 2 * SLICE:
                    await asyncio.sleep(0)
                    feed.catch_up(2 * SLICE)
                feed.catch_up()

    def _tell(self, commit: Commit) -> None:
        touched = set(commit.by_table)
        for subscriber, tables in (*self._subscribers, *self._term_subscribers):
            if not tables or commit.is_restore or not touched.isdisjoint(tables):
                subscriber(commit)

    def _wake(self, tables: Iterable[str]) -> None:
        for name in tables:
            for changed in self._watchers[name]:
                changed.set()


def _follow_through(tx: Transaction, shifts: summaries.Shifts) -> None:
    if not tx.is_restore:
        registry.refresh(tx, tx.changes_to(tx.state.allocations))
        summaries.refresh(tx, shifts)


def _ends_large(commits: list[Commit]) -> bool:
    """A large commit ends its batch, and is encoded between turns of the event loop."""
    return bool(commits) and len(commits[-1].changes) > SLICE


def _answer(staged: _Staged) -> None:
    reply, result, error = staged
    if reply.done():
        return  # its caller has gone
    if error:
        reply.set_exception(error)
    else:
        reply.set_result(result)
