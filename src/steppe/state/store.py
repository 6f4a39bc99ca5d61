"""The store: the only writer of the state. Readers never see a change before it is durable.

Waiting transactions run one after another on the real tables, without yielding, so each sees the
ones before it. They are then undone, written to the journal under one fsync, and applied again. A
long transaction runs alone, and builds most of its writes off the tables while reads go on.

Where servers share a journal, one store leads. The others refuse writes and replay its commits.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from random import Random
from typing import Any, NamedTuple, NoReturn, TypeVar

from steppe.base import meters
from steppe.base.loops import report_fault
from steppe.model.errors import Unavailable
from steppe.model.time import SECOND, Clock, Instant
from steppe.state import entries as codec
from steppe.state import migrations
from steppe.state.batch import WriteBatch
from steppe.state.journal import Journal, JournalEntry, NotLeader
from steppe.state.steps import SLICE, Steps
from steppe.state.table import BrokenIndex, IndexFeed, Table
from steppe.state.transaction import BulkWrite, Commit, Transaction, apply, merged
from steppe.state.write_queue import LongWriteRequest, WriteQueue, WriteRequest

T = TypeVar("T")

_INDEX_LAG = 100  # an index may lag by this many changes, until it is next read
_FAILURE_LASTS = 30 * SECOND  # an idle server may not try another write for long


class _Subscription(NamedTuple):
    subscriber: Callable[[Commit], None]
    tables: frozenset[Table[Any, Any]]
    resync: Callable[[], None] | None

    def deliver(self, commit: Commit) -> None:
        """A subscriber's fault must reach neither the writer nor the other subscribers."""
        try:
            self.subscriber(commit)
        except Exception as error:
            self._report(error)
            try:
                if self.resync:
                    self.resync()
            except Exception as second:
                self._report(second)

    def _report(self, error: Exception) -> None:
        report_fault("commit subscriber", error, getattr(self.subscriber, "__qualname__", ""))


class Store:
    """Holds the state, runs transactions on it, and publishes their commits."""

    def __init__(self, journal: Journal, clock: Clock, rng: Random) -> None:
        self.state = codec.load(journal.load())
        self.state.use_format(journal.format)
        self.clock, self.rng = clock, rng
        self._failure: tuple[str, Instant] | None = None  # of the latest write
        self._journal = journal
        self._queue = WriteQueue(clock)
        self._requested = asyncio.Event()
        self._writing = asyncio.Lock()
        self._why_not: Callable[[], str] | None = None  # set while this store may not write
        self._check_current: Callable[[], Awaitable[None]] = partial(asyncio.sleep, 0)
        self._recorders: list[_Subscription] = []
        self._subscribers: list[_Subscription] = []
        self._term_subscribers: list[_Subscription] = []
        self._watchers: dict[str, set[asyncio.Event]] = {name: set() for name in self.state.tables}
        self._broken_feeds: set[IndexFeed[Any, Any]] = set()
        for table in self.state.tables.values():
            table.on_broken = self._note_broken

    def transact(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Run `work` and give its result once its writes are durable. If it raises, none stay."""
        return self._request(self._queue.foreground, WriteRequest, work)

    def transact_background(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Like `transact`, for controllers. Under load it has a lower priority."""
        return self._request(self._queue.background, WriteRequest, work)

    def transact_long(
        self, prepare: Callable[[BulkWrite], Steps[Callable[[Transaction], T]]]
    ) -> asyncio.Future[T]:
        """Run a large transaction in steps, while reads go on and other writes wait.

        `prepare` writes to a `BulkWrite` and returns the final work, and both make one commit. That
        work cannot see the bulk's writes, and must write other records.
        """
        return self._request(self._queue.foreground, LongWriteRequest, prepare)

    def _request(
        self, queue: deque[WriteRequest], kind: type[WriteRequest], work: Callable[[Any], Any]
    ) -> asyncio.Future[Any]:
        reply: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        if self._why_not:
            reply.set_exception(NotLeader(self._why_not()))
        else:
            queue.append(kind(work, reply))
            self._requested.set()
        return reply

    @property
    def failure(self) -> str:
        """Why the latest write failed, if it did, and that was a moment ago."""
        cause, when = self._failure or ("", 0)
        return cause if self.clock() - when < _FAILURE_LASTS else ""

    @property
    def waiting(self) -> int:
        """How many transactions have yet to run."""
        return len(self._queue)

    def record(
        self, recorder: Callable[[Commit], None], *, resync: Callable[[], None] | None = None
    ) -> None:
        """Pass every durable commit to `recorder`, right after it is applied. It must not block.

        If it raises, the fault is reported and `resync` is called, to make up for the lost commit.
        """
        self._recorders.append(_Subscription(recorder, frozenset(), resync))

    def subscribe(
        self,
        subscriber: Callable[[Commit], None],
        *tables: Table[Any, Any],
        resync: Callable[[], None] | None = None,
    ) -> None:
        """Like `record`, but the commits of one journal write come as one, after all are applied.

        With `tables`, the subscriber gets only commits to one of those, and restores.
        """
        self._subscribers.append(_Subscription(subscriber, frozenset(tables), resync))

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
        """The writer. Raises UnusableJournal if a stored record cannot be indexed."""
        while True:
            await self._requested.wait()
            self._requested.clear()
            self._rebuild_broken_indexes()
            while self._queue:
                async with self._writing:
                    with meters.timed("steppe.store.commit_ms"):
                        await self._write()
                self._rebuild_broken_indexes()

    async def migrate(self, target: int) -> None:
        """Move the journal to a newer format. Writes wait meanwhile. Raises Unavailable."""
        async with self._writing:
            await migrations.migrate(self._journal, target)
            self.state.use_format(self._journal.format)

    def lead(self, check_current: Callable[[], Awaitable[None]]) -> None:
        """Accept writes. A transaction that writes nothing must pass `check_current` instead.

        Otherwise a leader that has been replaced could give a stale answer.
        """
        self._why_not, self._check_current = None, check_current

    def refuse_writes(self, why: Callable[[], str]) -> None:
        """Raise NotLeader for waiting and future transactions, until `lead` is called."""
        self._why_not = why
        for request in self._queue.drain():
            if not request.reply.done():
                request.reply.set_exception(NotLeader(why()))

    async def step_down(self, why: Callable[[], str]) -> None:
        """Refuse writes, and wait for the one under way. After this the store can replay."""
        self.refuse_writes(why)
        async with self._writing:
            self._term_subscribers.clear()

    async def replay(self, batch: Sequence[JournalEntry]) -> None:
        """Apply a batch that the leader appended."""
        for entries in codec.split(batch):
            commit = await codec.decode(self.state, entries)
            await self._update_indexes(self._publish([commit]))

    async def skip_to(self, entries: Sequence[JournalEntry]) -> None:
        """Jump to a later, complete state in one commit, when the log between has been trimmed."""
        commit, indexes = await codec.difference(self.state, entries)
        apply(self.state, commit)
        for name, table in self.state.tables.items():
            table.index = indexes.get(name, 0)
        for recorder in self._recorders:
            recorder.deliver(commit)
        self._notify_subscribers(commit)
        self._wake(self._watchers)
        await self._update_indexes(commit.by_table)

    async def _write(self) -> None:
        batch = WriteBatch(self.state, self.clock, self.rng)
        if request := self._queue.take_long():
            await batch.run_long(request)
        else:
            await batch.run(self._queue.batch())
        try:
            await (self._journal.append(batch.entries) if batch.commits else self._check_current())
        except Unavailable as error:
            self._failure = None if isinstance(error, NotLeader) else (str(error), self.clock())
            batch.fail(error)
        else:
            self._failure = None if batch.commits else self._failure
            changed = self._publish(batch.commits) if batch.commits else ()
            batch.send_replies()
            await self._update_indexes(changed)

    def _publish(self, commits: list[Commit]) -> Iterable[Table[Any, Any]]:
        """Apply durable commits and notify subscribers. Returns the tables that changed."""
        for commit in commits:
            apply(self.state, commit)
            for recorder in self._recorders:
                recorder.deliver(commit)
        self._notify_subscribers(whole := merged(commits))
        self._wake(table.name for table in whole.by_table)
        return whole.by_table

    async def _update_indexes(self, tables: Iterable[Table[Any, Any]]) -> None:
        """Bring the indexes nearly up to date, in slices, so that no reader has much to do."""
        for table in tables:
            for feed in table.feeds:
                try:
                    while len(feed.pending) > 2 * SLICE:
                        await asyncio.sleep(0)
                        feed.catch_up(2 * SLICE)
                    if len(feed.pending) > _INDEX_LAG:
                        feed.catch_up()
                except BrokenIndex:
                    pass  # `run` has been told

    def _note_broken(self, feed: IndexFeed[Any, Any]) -> None:
        self._broken_feeds.add(feed)
        self._requested.set()

    def _rebuild_broken_indexes(self) -> None:
        """This succeeds if the record at fault was in a transaction that has since been undone."""
        while self._broken_feeds:
            codec.catch_up_or_stop(self._broken_feeds.pop())

    def _notify_subscribers(self, commit: Commit) -> None:
        touched = set(commit.by_table)
        for each in (*self._subscribers, *self._term_subscribers):
            if not each.tables or commit.is_restore or not touched.isdisjoint(each.tables):
                each.deliver(commit)

    def _wake(self, tables: Iterable[str]) -> None:
        for name in tables:
            for changed in self._watchers[name]:
                changed.set()
