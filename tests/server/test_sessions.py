"""Nodes' sessions with a real server, over channels within the process."""

import asyncio
import contextlib
import time
from functools import partial
from random import Random

import pytest
from msgspec.structs import replace

from steppe.model.policies import UpdateStrategy
from steppe.model.release import THIS_RELEASE
from steppe.protocol.channel import ChannelClosed, local_pair
from steppe.protocol.session import AllocReport, Assignments, Hello, HelloWanted, Resume, Welcome
from steppe.server import history, snapshots
from steppe.server.config import ServerConfig
from steppe.server.fleet import nodes
from steppe.server.server import Server
from steppe.server.workloads import jobs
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


async def test_a_node_that_greets_during_a_restore_does_not_halt_the_cluster_again(tmp_path):
    async with new_server(tmp_path / "lost.db") as (lost, _):
        tables, obeyed = snapshots.capture(lost.state, lost.keyring), history.position(lost.state)
        snapshot = archive.unpack(archive.pack(tables, lost.state.index, time.time_ns()))
    running = AllocReport(id="a", sequence=1, client_status="running")
    hello = Hello(
        node=machine("n1"), secret="s", region="global", reports=(running,), obeyed=obeyed
    )

    async with new_server(tmp_path / "new.db") as (server, _):
        restore = partial(snapshots.restore, keyring=server.keyring, snapshot=snapshot)
        restoring = server.store.transact(restore)
        await server.losses.check(hello)
        await restoring
        assert server.losses.problem == ""


class ReturningNode:
    """It has reported its two allocations as running, and has hung up."""

    def __init__(self, server, tasks):
        self.store, self.state, self._sessions = server.store, server.state, server.sessions
        self._tasks = tasks
        self.hello = Hello(
            node=machine("n1"), secret="s", region="global", reports=(), release=THIS_RELEASE
        )

    async def fill(self):
        await self.greet(self.hello)
        spec = job(group(count=2, update=UpdateStrategy(max_parallel=1)))
        await self.store.transact(lambda tx: jobs.release(tx, spec, "job-register"))
        await self.store.wait_for([self.state.allocations], lambda: self.state.allocations)
        self.ids = [each.id for each in self.state.allocations]
        reports = [AllocReport(id=each, sequence=1, client_status="running") for each in self.ids]
        self.hello = replace(self.hello, reports=tuple(reports))
        self.hello = replace(self.hello, obeyed=(await self.greet(self.hello)).position)

    async def greet(self, greeting):
        """The first assignments, or the answer that came in place of a welcome."""
        ours, theirs = local_pair()
        self._tasks.create_task(self._sessions.serve(theirs))
        await ours.send(greeting)
        if isinstance(answer := await ours.receive(), Welcome):
            answer = await ours.receive()
        await ours.close()
        return answer

    async def resume(self):
        return await self.greet(Resume.of(self.hello))

    async def edit(self, table, key, **fields):
        await self.store.transact(lambda tx: tx.put(table, replace(table[key], **fields)))


@contextlib.asynccontextmanager
async def returning_node(tmp_path):
    async with new_server(tmp_path / "steppe.db") as (server, tasks):
        await (node := ReturningNode(server, tasks)).fill()
        yield node


async def test_a_node_that_resumes_is_sent_only_what_has_changed(tmp_path):
    async with returning_node(tmp_path) as node:
        quiet = await node.resume()
        assert (quiet.resumes, quiet.complete, quiet.assigned) == (True, False, ())
        await node.edit(node.state.allocations, node.ids[0], restart_granted=5)
        assert [each.allocation.id for each in (await node.resume()).assigned] == node.ids[:1]
        [deployment] = node.state.deployments
        await node.edit(node.state.deployments, deployment.id, status="paused")
        assert [each.paused for each in (await node.resume()).assigned] == [True, True]


@pytest.mark.parametrize("news", ["a report", "a removal", "silence", "a later state"])
async def test_a_node_cannot_resume_after(tmp_path, news):
    async with returning_node(tmp_path) as node:
        hello, store = node.hello, node.store
        if news == "a report":
            newer = replace(hello.reports[0], sequence=2, client_status="failed")
            node.hello = replace(hello, reports=(newer, hello.reports[1]))
        elif news == "a removal":
            await store.transact(lambda tx: tx.delete(node.state.allocations, node.ids[0]))
        elif news == "silence":
            await store.transact(lambda tx: nodes.mark_silent(tx, hello.node.id))
        else:
            node.hello = replace(hello, obeyed=replace(hello.obeyed, index=10**6))
        assert await node.resume() == HelloWanted()
