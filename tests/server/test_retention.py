"""What a server deletes or frees, once it is of no more use."""

import asyncio
import contextlib
import gc
import socket
from types import SimpleNamespace

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from steppe.api.lists.pacing import RequestPacer
from steppe.api.lists.paging import BY_NAME
from steppe.api.lists.sorted_table import MIN_BACKLOG, SortedTable
from steppe.api.replies import streaming
from steppe.model.cluster import Namespace, NodePool
from steppe.server.events import EventBuffer
from steppe.state.journal import JournalEntry
from steppe.state.sqlite import SqliteJournal
from tests.state.stores import running

MARK = "rewritten again and again"


async def rewrite(store, times):
    for number in range(times):
        record = Namespace(name="a", description=MARK, meta={"number": str(number)})
        await store.transact(lambda tx, record=record: tx.put(tx.state.namespaces, record))


def copies():
    gc.collect()
    held = {id(each): each for holder in gc.get_objects() for each in gc.get_referents(holder)}
    return sum(type(each) is Namespace and each.description == MARK for each in held.values())


async def test_records_without_events_are_kept_by_neither_the_events_nor_another_list(tmp_path):
    async with running(SqliteJournal(tmp_path / "db")) as store:
        events, pools = (
            EventBuffer(store),
            SortedTable(store, store.state.node_pools, BY_NAME, RequestPacer()),
        )
        await pools.snapshot()
        await rewrite(store, 50)
        assert 1 <= copies() <= 3
        await store.transact(lambda tx: tx.put(tx.state.node_pools, NodePool(name="p")))
        assert await anext(events.follow(1)) == store.state.index
        assert [block.records[0].name for block in await pools.snapshot()] == ["p"]


async def test_a_small_list_that_nobody_reads_again_lets_its_backlog_go(tmp_path):
    async with running(SqliteJournal(tmp_path / "db")) as store:
        spaces = SortedTable(store, store.state.namespaces, BY_NAME, RequestPacer())
        await spaces.snapshot()
        await rewrite(store, MIN_BACKLOG + 2)
        assert 1 <= copies() <= 3
        assert (await spaces.snapshot())[0].records == list(store.state.namespaces)


async def test_the_write_ahead_log_shrinks_after_a_large_write(tmp_path):
    with contextlib.closing(SqliteJournal(tmp_path / "db")) as journal:
        await journal.append([JournalEntry("t", "large", bytes(20 * 2**20))])
        assert (tmp_path / "db-wal").stat().st_size > 20 * 2**20
        await journal.append([JournalEntry("t", "small", b"1")])
        assert (tmp_path / "db-wal").stat().st_size <= 16 * 2**20


async def test_heartbeats_do_not_pile_up_for_a_reader_that_has_stalled():
    unsent = asyncio.Queue()

    async def stream(http):
        response = web.StreamResponse()
        async with streaming(SimpleNamespace(http=http), response, b"{}", every=0):
            http.transport.write(bytes(16 * 2**20))
            unsent.put_nowait(http.transport.get_write_buffer_size())
            for _ in range(5000):
                await asyncio.sleep(0)
                unsent.put_nowait(http.transport.get_write_buffer_size())
            unsent.put_nowait(None)
        http.transport.abort()
        return response

    async with RawTestServer(stream) as server:
        with socket.create_connection((server.host, server.port)) as reader:
            reader.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            sizes = []
            while (size := await unsent.get()) is not None:
                sizes.append(size)
    assert sizes[-1] > 0
    assert sizes == sorted(sizes, reverse=True)
