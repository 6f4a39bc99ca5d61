"""Nodes' sessions with a real server, over channels within the process."""

import asyncio
import contextlib
import time
from functools import partial
from random import Random

import pytest

from steppe.protocol.channel import ChannelClosed, local_pair
from steppe.protocol.session import AllocReport, Assignments, Hello, Welcome
from steppe.server import snapshots
from steppe.server.config import ServerConfig
from steppe.server.server import Server
from steppe.state import archive
from steppe.state.sqlite import SqliteJournal
from tests.scheduler.cluster import Cluster, group, job, machine


@contextlib.asynccontextmanager
async def new_server(path):
    with contextlib.closing(SqliteJournal(path)) as journal:
        server = Server(ServerConfig(), journal, bytes(32), time.time_ns, Random(1))
        async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
            running = tasks.create_task(server.run())
            await server.ready.wait()
            yield server, tasks
            running.cancel()


async def test_a_node_that_joins_just_before_a_restore_reports_again(tmp_path):
    lost = Cluster("n1")
    [allocation] = lost.deploy(job(group()))
    failed = AllocReport(id=allocation.id, sequence=9, client_status="failed")
    hello = Hello(node=machine("n1"), secret="s", region="global", reports=(failed,))

    async with new_server(tmp_path / "steppe.db") as (server, tasks):
        tables = {name: list(table) for name, table in lost.state.tables.items()}
        tables["keys"] = snapshots.capture(server.state, server.keyring)["keys"]
        snapshot = archive.unpack(archive.pack(tables, lost.state.index, lost.now))
        restore = partial(snapshots.restore, keyring=server.keyring, snapshot=snapshot)

        async def restore_and_send(send, message):
            if isinstance(message, Welcome):
                await server.store.transact(restore)
            await send(message)

        async def join(*, is_overtaken):
            ours, theirs = local_pair()
            if is_overtaken:
                theirs.send = partial(restore_and_send, theirs.send)
            tasks.create_task(server.sessions.serve(theirs))
            await ours.send(hello)
            assert isinstance(await ours.receive(), Welcome)
            return await ours.receive()

        with pytest.raises(ChannelClosed):
            await join(is_overtaken=True)
        assert isinstance(await join(is_overtaken=False), Assignments)
        assert server.state.allocations[allocation.id].client_status == "failed"
