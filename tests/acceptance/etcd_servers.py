"""Stores that share an etcd: in the test's own process, or in one to freeze or kill."""

import asyncio
import contextlib
import itertools
import random
import signal
import sys
import time
from functools import partial
from pathlib import Path
from random import Random

import msgspec

from steppe.agent.key_file import cluster_key
from steppe.model.allocation import Allocation
from steppe.model.cluster import Namespace
from steppe.model.errors import Unavailable
from steppe.state.etcd.cluster import joined
from steppe.state.etcd.member import ServerMember
from steppe.state.etcd.settings import EtcdSettings
from steppe.state.store import Store


class Peer:
    def __init__(self, cluster):
        self.cluster, self.store = cluster, Store(cluster.journal, time.time_ns, Random(1))
        self.state, self.commits, self.terms = self.store.state, [], 0
        self.store.record(self.commits.append)

    async def lead(self):
        self.terms += 1
        await asyncio.Event().wait()

    async def elected(self):
        async with asyncio.timeout(30):
            await self.cluster.wait_for(lambda: self.cluster.is_leader)
        return self

    async def put(self, name, description=""):
        record = Namespace(name=name, description=description)
        return await self.store.transact(lambda tx: tx.put(tx.state.namespaces, record))

    async def put_when_possible(self, name):
        async with asyncio.timeout(30):
            while True:
                with contextlib.suppress(Unavailable):
                    return await self.put(name)
                await asyncio.sleep(0.05)

    @property
    def names(self):
        return sorted(each.name for each in self.state.namespaces)


def joining(settings, name, address=None):
    me = ServerMember(name=name, rpc_address=address or f"{name}:1", http_address="", version="1")
    return joined(settings, cluster_key(Path(settings.key_file)), me)


@contextlib.asynccontextmanager
async def running(peer):
    peer.tasks = tasks = [
        asyncio.create_task(work)
        for work in (peer.store.run(), peer.cluster.run(peer.store, peer.lead))
    ]
    try:
        yield peer
    finally:
        for task in tasks:
            task.cancel()
        for task in tasks:
            with contextlib.suppress(asyncio.CancelledError):
                await task


@contextlib.asynccontextmanager
async def serving(settings, name):
    async with joining(settings, name) as cluster, running(Peer(cluster)) as peer:
        yield peer


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def place(tx, count):
    for number in range(count):
        allocation = Allocation(
            id=random.randbytes(16).hex(),
            name=f"{random.randbytes(40).hex()}[0]",
            namespace="default",
            job_id="big",
            task_group="all",
            node_id=f"node-{number % 500}",
        )
        tx.put(tx.state.allocations, allocation)


class Elsewhere:
    """A leader in another process. It takes a line for each write, and answers with one."""

    def __init__(self, process):
        self.process = process

    def send(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    async def answer(self):
        async with asyncio.timeout(60):
            return (await self.process.stdout.readline()).decode().strip()


@contextlib.asynccontextmanager
async def leading_elsewhere(settings):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, __file__, msgspec.json.encode(settings)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        leader = Elsewhere(process)
        assert await leader.answer() == "leading"
        yield leader
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


class _ScriptedPeer(Peer):
    async def lead(self):
        print("leading", flush=True)
        await super().lead()

    async def obey(self, verb, word):
        if verb.startswith("freeze-and-"):  # on waking, it still believes that it leads
            signal.raise_signal(signal.SIGSTOP)
        if verb.endswith("-and-die"):
            self._die_after(requests=3)
        if verb.startswith("place"):
            await self.store.transact(partial(place, count=int(word)))
        elif verb.endswith("delete"):
            await self.store.transact(lambda tx: tx.delete(tx.state.namespaces, word))
        else:
            await self.put(word)

    def _die_after(self, requests):
        keys, counter = self.cluster.journal.keys, itertools.count(1)
        change = keys.change

        async def change_and_count(*parts):
            revision = await change(*parts)
            if next(counter) == requests:
                signal.raise_signal(signal.SIGKILL)
            return revision

        keys.change = change_and_count


async def _serve(settings):
    async with joining(settings, "elsewhere") as cluster, running(_ScriptedPeer(cluster)) as peer:
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                await peer.obey(*line.split())
                print("done", flush=True)
            except Unavailable as error:
                print(type(error).__name__, flush=True)


if __name__ == "__main__":
    asyncio.run(_serve(msgspec.json.decode(sys.argv[1], type=EtcdSettings)))
