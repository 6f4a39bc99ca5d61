"""A store that follows sees what the leader's subscribers saw, and takes over without loading."""

import asyncio
import time
from random import Random

import pytest

from steppe.model.cluster import Namespace
from steppe.state.journal import JournalEntry, NotLeader, UnusableJournal
from steppe.state.sqlite import SqliteJournal
from steppe.state.store import Store
from tests.state.journals import contents, delete, names, put, put_launch


class Recording(SqliteJournal):
    def __init__(self, path):
        super().__init__(path)
        self.batches = []

    async def append(self, entries):
        await super().append(entries)
        self.batches.append(entries)


class Watched(Store):
    def __init__(self, journal):
        super().__init__(journal, time.time_ns, Random(1))
        self.journal, self.told = journal, []
        self.record(self._note)

    def _note(self, commit):
        changes = [(table.name, *rest) for table, *rest in commit.changes]
        self.told.append((commit.follows, commit.index, commit.is_restore, changes))


@pytest.fixture
async def pair(tmp_path):
    stores = [Watched(Recording(tmp_path / name)) for name in ("leader", "follower")]
    writers = [asyncio.create_task(each.run()) for each in stores]
    await stores[1].step_down(lambda: "another leads")
    yield stores
    for store, writer in zip(stores, writers, strict=True):
        writer.cancel()
        store.journal.close()


def restore(tx):
    tx.begin_restore(100)
    tx.restore(tx.state.namespaces, [Namespace(name="restored")])


def delete_launch(tx):
    tx.delete(tx.state.launches, ("default", "job"))


async def test_a_follower_is_told_the_same_commits(pair):
    leader, follower = pair
    await asyncio.gather(*map(leader.transact, (put("a"), put("a", "again"), put_launch("job"))))
    await asyncio.gather(*map(leader.transact, (delete_launch, put('["a"]'), restore, put("b"))))
    table = follower.state.namespaces
    waiter = asyncio.create_task(follower.wait_for([table], lambda: "b" in table))
    await asyncio.sleep(0)
    for batch in leader.journal.batches:
        await follower.replay(batch)
    await waiter
    assert follower.told == leader.told and len(leader.told) == 7
    assert contents(follower.state) == contents(leader.state)


async def test_skipping_ahead_tells_only_what_differs(pair):
    leader, follower = pair
    await asyncio.gather(*map(leader.transact, (put("same"), put("changed"), put("gone"))))
    await follower.replay(leader.journal.batches[0])
    works = put("changed", "so"), delete("gone"), put("new"), put_launch("job"), delete_launch
    await asyncio.gather(*map(leader.transact, works))
    await follower.skip_to(list(leader.journal.load()))
    follows, index, _, changes = follower.told[-1]
    assert (follows, index) == (3, 8)
    assert sorted(key for _, key, _, _ in changes) == ["changed", "gone", "new"]
    assert contents(follower.state) == contents(leader.state)


async def test_a_store_leads_steps_down_and_leads_again(pair):
    _, store = pair
    this_term = []
    with pytest.raises(NotLeader, match="another leads"):
        await store.transact(put("early"))
    store.lead(lambda: asyncio.sleep(0))
    with store.for_this_term():
        store.subscribe(this_term.append)
    await store.transact(put("first"))
    waiting = store.transact(put("late"))
    await store.step_down(lambda: "replaced")
    with pytest.raises(NotLeader, match="replaced"):
        await waiting
    store.lead(lambda: asyncio.sleep(0))
    await store.transact(put("second"))
    assert (names(store), len(this_term), len(store.told)) == (["first", "second"], 1, 2)


async def test_a_table_from_a_later_version_asks_for_an_upgrade(pair):
    with pytest.raises(UnusableJournal, match="upgrade Steppe"):
        await pair[1].replay(
            [JournalEntry("later", "key", b"\x80"), JournalEntry("index", "", b"\x01")]
        )
