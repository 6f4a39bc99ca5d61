"""The store on a real SQLite file: what is told is durable, and what fails leaves no trace."""

import asyncio
import contextlib
import sqlite3
import time
from random import Random

import pytest

from steppe.model.errors import Unavailable
from steppe.state.journal import UnusableJournal
from steppe.state.sqlite import SqliteJournal
from steppe.state.store import Store
from tests.state.journals import JournalTests, names, put
from tests.state.stores import running


class GatedJournal(SqliteJournal):
    """Holds each write until the test lets it through, or fails it."""

    def __init__(self, path):
        super().__init__(path)
        self.entered, self.verdicts, self.appends = asyncio.Event(), asyncio.Queue(), 0

    async def append(self, entries):
        self.entered.set()
        if not await self.verdicts.get():
            raise Unavailable("disk is full")
        self.appends += 1
        await super().append(entries)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "steppe.db"


class TestOnSqlite(JournalTests):
    @pytest.fixture
    def opened(self, path):
        return lambda: running(SqliteJournal(path))


async def test_nothing_is_seen_or_told_before_it_is_durable(path):
    async with running(journal := GatedJournal(path)) as store:
        told = []
        store.subscribe(told.append)
        reply = store.transact(put("a"))
        await journal.entered.wait()
        assert (names(store), told, reply.done(), store.state.index) == ([], [], False, 0)
        journal.verdicts.put_nowait(True)
        await reply
        assert (names(store), [commit.index for commit in told]) == (["a"], [1])


async def test_a_subscriber_that_names_tables_hears_of_those_and_of_restores(path):
    async with running(SqliteJournal(path)) as store:
        state, of_namespaces, of_jobs = store.state, [], []
        store.subscribe(of_namespaces.append, state.nodes, state.namespaces)
        store.subscribe(of_jobs.append, state.jobs)
        await store.transact(put("a"))
        await store.transact(lambda tx: (tx.begin_restore(6), tx.restore(state.namespaces, [])))
        assert [commit.index for commit in of_namespaces] == [1, 7]
        assert [commit.index for commit in of_jobs] == [7]


async def test_waiting_transactions_see_each_other_and_share_one_write(path):
    async with running(journal := GatedJournal(path)) as store:
        journal.verdicts.put_nowait(True)
        count = store.transact(put("a")), store.transact(lambda tx: len(tx.state.namespaces))
        *_, seen, last = await asyncio.gather(*count, store.transact(put("b")))
        assert (seen, last.create_index, journal.appends) == (1, 2, 1)


async def test_commits_that_share_a_write_are_recorded_apart_and_told_together(path):
    async with running(SqliteJournal(path)) as store:
        table, recorded, told = store.state.namespaces, [], []
        store.record(lambda commit: recorded.append((commit.index, table["a"].description)))
        store.subscribe(told.append)
        first, second = await asyncio.gather(*(store.transact(put("a", each)) for each in "xy"))
        assert recorded == [(1, "x"), (2, "y")]
        (whole,) = told
        assert (whole.follows, whole.index) == (0, 2)
        assert whole.of(table) == [(None, first), (first, second)]


async def test_background_writes_yield_to_many_callers_but_do_not_starve(path):
    async with running(SqliteJournal(path)) as store:
        background = [
            store.transact_background(put(f"background-{number}")) for number in range(100)
        ]
        calls = await asyncio.gather(*(store.transact(put(str(number))) for number in range(100)))
        last_call = max(each.create_index for each in calls)
        early = [
            each for each in await asyncio.gather(*background) if each.create_index < last_call
        ]
        assert 100 // 16 <= len(early) < 50


async def test_a_failed_write_changes_nothing_and_the_store_carries_on(path):
    async with running(journal := GatedJournal(path)) as store:
        for verdict in (False, True):
            journal.verdicts.put_nowait(verdict)
        with pytest.raises(Unavailable, match="disk is full"):
            await store.transact(put("lost"))
        await store.transact(put("kept"))
        assert (names(store), store.state.index) == (["kept"], 1)


async def test_a_watcher_wakes_for_its_table(path):
    async with running(SqliteJournal(path)) as store:
        table = store.state.namespaces
        writes = asyncio.gather(store.transact(put("a")), store.transact(put("b")))
        await store.wait_for([table], lambda: "b" in table)
        assert names(store) == ["a", "b"]
        await writes


def test_a_damaged_record_is_named(path):
    SqliteJournal(path).close()
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("INSERT INTO records VALUES ('nodes', 'n1', x'c1')")
    with (
        contextlib.closing(SqliteJournal(path)) as journal,
        pytest.raises(UnusableJournal, match="record n1 of nodes is damaged"),
    ):
        Store(journal, time.time_ns, Random(1))
