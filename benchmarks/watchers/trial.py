"""One run: the watchers connect, another service changes many times, and then theirs does."""

import asyncio
import contextlib
import statistics
import time

import aiohttp

from benchmarks.fleet import machines
from benchmarks.fleet.api import Api
from benchmarks.fleet.checks import Failed, require
from benchmarks.fleet.nodes import Fleet
from benchmarks.fleet.reader import Reader
from benchmarks.watchers.clients import (
    OTHER,
    WATCHED,
    HttpWatcher,
    ServingNode,
    Tally,
    WatchingNode,
)

_PATIENCE_SECONDS = 600
_QUIET_SECONDS = 0.2
_DIALS_AT_ONCE = 200


async def run(server, way, size, options):
    """The figures, by name. Raises Failed if a watcher was told too much, or not in time."""
    # The RPC port serves the API too, and leaves all the HTTP port's connections to the watchers.
    url = f"http://127.0.0.1:{server.rpc_port}"
    try:
        async with contextlib.AsyncExitStack() as stack, asyncio.timeout(_PATIENCE_SECONDS):
            reader = stack.enter_context(contextlib.closing(Reader(f"{url}/v1/job/{WATCHED}")))
            http = await stack.enter_async_context(
                aiohttp.ClientSession(url, raise_for_status=True)
            )
            trial = Trial(server, stack, size, options)
            await trial.serve(Api(http))
            await (trial.watch_over_http() if way == "http" else trial.watch_as_nodes())
            return await trial.measure(reader)
    except TimeoutError:
        raise Failed(f"the run took over {_PATIENCE_SECONDS} seconds") from None


class Trial:
    def __init__(self, server, stack, size, options):
        self._server, self._stack, self._size, self._options = server, stack, size, options
        self._tally, self._tags = Tally(), {WATCHED: "first", OTHER: "other"}

    async def serve(self, api):
        while not await api.answers("/v1/status/leader"):
            await asyncio.sleep(0.05)
        [self._node] = (await self._switch_on(1, ServingNode)).nodes
        await api.register(machines.job(WATCHED, 1))
        while not self._node.running:
            await asyncio.sleep(0.05)
        await self._change(OTHER, "other", 1)

    async def watch_as_nodes(self):
        await self._switch_on(self._size, WatchingNode)

    async def watch_over_http(self):
        async def dial(numbers):
            for number in numbers:
                transport, _ = await asyncio.get_running_loop().create_connection(
                    lambda: HttpWatcher(self._tally),
                    "127.0.0.1",
                    int(self._server.url.rpartition(":")[2]),
                    local_addr=(machines.address_of(number), 0),
                )
                self._stack.callback(transport.abort)

        numbers = iter(range(self._size))
        await asyncio.gather(*(dial(numbers) for _ in range(_DIALS_AT_ONCE)))

    async def measure(self, reader):
        size, writes, changes = self._size, self._options.writes, self._options.changes
        await self._tally.until("first", size)
        began = await self._cpu_when_idle()
        answered = self._tally.seen["first"]
        for number in range(writes):
            await self._change(OTHER, f"other-{number}", 1)
        unrelated = (began_changes := await self._cpu_when_idle()) - began
        require(self._tally.seen["first"] == answered, "an unrelated write woke a watcher")
        times, reads = [], []
        for number in range(changes):
            reader.begin()
            times.append(await self._change(WATCHED, f"change-{number}", size))
            reads += await reader.end()
            cpu = await self._cpu_when_idle() - began_changes
            require(self._tally.seen[f"change-{number}"] == size, "a watcher was told twice")
        return {
            "change_ms": round(statistics.median(times) * 1e3),
            "change_cpu_us_each": round(cpu / changes / size * 1e6),
            "slowest_read_ms": round(max(reads) * 1e3, 0),
            "unrelated_cpu_us": round(unrelated / writes * 1e6),
            "peak_mb": self._server.peak_bytes() >> 20,
        }

    async def _switch_on(self, size, kind):
        fleet = Fleet(size, 1, self._server.rpc_port, kind)
        fleet.tally = self._tally
        await self._stack.enter_async_context(fleet.switched_on())
        return fleet

    async def _change(self, service, tag, watchers):
        """The seconds until all of the service's watchers have seen its new tag."""
        began, self._tags[service] = time.perf_counter(), tag
        self._node.register(self._tags, self._options.instances)
        await self._tally.until(tag, watchers)
        return time.perf_counter() - began

    async def _cpu_when_idle(self):
        before, now = -1, self._server.cpu_seconds()
        while now - before > 0.015:
            await asyncio.sleep(_QUIET_SECONDS)
            before, now = now, self._server.cpu_seconds()
        return now
