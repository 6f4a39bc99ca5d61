"""One run: the nodes join and are filled, the server is killed, and nodes leave and return."""

import asyncio
import contextlib
import math
import shutil
import sys
import time

import aiohttp

from benchmarks.fleet import checks, machines
from benchmarks.fleet.api import Api
from benchmarks.fleet.nodes import Fleet
from benchmarks.fleet.reader import Reader

_PROBE = "/v1/job/probe"
_SUBMITTERS = 8
_PATIENCE_SECONDS = 900


async def run(server, allocations, options):
    """The figures, by name. Raises Failed if the work was not done."""
    with contextlib.closing(Reader(server.url + _PROBE)) as reader:
        async with aiohttp.ClientSession(server.url, raise_for_status=True) as http:
            trial = Trial(server, Api(http), reader, allocations, options)
            await trial.run()
            return trial.figures


class Trial:
    def __init__(self, server, api, reader, allocations, options):
        self._server, self._api, self._reader, self._options = server, api, reader, options
        self._total = allocations
        starts = range(0, allocations, options.job_size)
        self._jobs = {
            f"job-{number:04}": min(options.job_size, allocations - start)
            for number, start in enumerate(starts)
        }
        self._slots = math.ceil(allocations / (options.nodes - options.lose))
        self._fleet = Fleet(options.nodes, self._slots, server.rpc_port)
        self._lost = [
            self._fleet.nodes[each * options.nodes // options.lose] for each in range(options.lose)
        ]
        self._pause = 0.05 + len(self._jobs) / 2000  # a look at every job costs the server too
        self.figures = {"allocations": allocations, "nodes": options.nodes, "jobs": len(starts)}

    async def run(self):
        await self._until("the server answers", lambda: self._api.answers("/v1/status/leader"))
        await self._api.register(machines.job("probe", 0))
        async with self._fleet.switched_on():
            async with self._phase("join"):
                await self._until("all nodes have joined", self._all_in_session)
            async with self._phase("run"):
                await self._fill()
            self.figures["sessions_dropped"] = self._fleet.sessions_ended
            checks.each_runs_once(self._fleet, self._jobs, self._slots)
            await self._restart()
            if self._lost:
                await self._lose_nodes()
            self.figures["wrongly_lost"] = await checks.wrongly_lost(self._api, self._lost)
            self.figures["peak_bytes"] = self._server.peak_bytes()
            if self._options.restore:
                await self._restore()

    async def _fill(self):
        async def submit(jobs):
            for name, count in jobs:
                awaits_nodes = self._options.disconnect
                await self._api.register(machines.job(name, count, awaits_nodes=awaits_nodes))

        unsent = iter(self._jobs.items())
        await asyncio.gather(*(submit(unsent) for _ in range(_SUBMITTERS)))
        await self._until_counted("all are placed", self._total, "Starting", "Running")
        self.figures["place_seconds"] = self._elapsed()
        self.figures["placed_per_second"] = self._total / self._elapsed()
        await self._until_counted("all are running", self._total, "Running")

    async def _restart(self):
        before = checks.whereabouts(self._fleet)
        self._server.kill()
        self._began = time.monotonic()
        self._server.start()
        await self._until("the server answers again", lambda: self._api.answers(_PROBE))
        self.figures["first_answer_seconds"] = self._elapsed()
        async with self._phase("rejoin"):
            await self._until("all nodes are back", self._all_in_session)
        self.figures["rejoin_seconds"] += self.figures["first_answer_seconds"]
        checks.require(checks.whereabouts(self._fleet) == before, "the restart moved allocations")
        await checks.server_agrees(self._api, self._jobs, before)

    async def _restore(self):
        """The server's disk is lost, and a new server gets a snapshot while the nodes run on."""
        before = checks.whereabouts(self._fleet)
        async with self._phase("save"):
            snapshot = await self._api.save_snapshot()
        self._server.kill()
        shutil.rmtree(self._server.data_dir)
        self._server.start()
        await self._until("a new server answers", lambda: self._api.answers("/v1/status/leader"))
        self._began = time.monotonic()
        await self._api.restore_snapshot(snapshot)
        self.figures |= {"snapshot_bytes": len(snapshot), "restore_seconds": self._elapsed()}
        await self._until("the fleet has settled", self._is_settled)
        self.figures["restored_seconds"] = self._elapsed()
        self.figures["restore_peak_bytes"] = self._server.peak_bytes()
        checks.require(checks.whereabouts(self._fleet) == before, "the restore moved allocations")
        await checks.server_agrees(self._api, self._jobs, before)

    async def _lose_nodes(self):
        stranded = sum(len(node.running) for node in self._lost)
        self.figures |= {"nodes_cut_off": len(self._lost), "stranded": stranded}
        async with self._phase("replace"):
            for node in self._lost:
                node.cut_off()
            await self._until("the silence is noticed", self._all_given_up)
            self.figures["notice_seconds"] = self._elapsed()
            await self._until_counted("the work is replaced", self._total, "Running")
        async with self._phase("settle"):
            for node in self._lost:
                node.come_back()
            await self._until("the fleet has settled", self._is_settled)
        checks.each_runs_once(self._fleet, self._jobs, self._slots)
        await checks.server_agrees(self._api, self._jobs, checks.whereabouts(self._fleet))

    async def _all_in_session(self):
        return len(self._fleet.in_session) == len(self._fleet.nodes)

    async def _all_given_up(self):
        """The server hangs up on a node once it has stored its loss."""
        return not any(node.is_connected for node in self._lost)

    async def _is_settled(self):
        return (
            await self._all_in_session()
            and self._fleet.running == self._total
            and (await self._api.totals())["Running"] == self._total
            and await self._api.is_idle()
        )

    async def _until_counted(self, what, count, *statuses):
        async def is_reached():
            totals = await self._api.totals()
            return sum(totals[status] for status in statuses) >= count

        await self._until(what, is_reached)

    async def _until(self, what, condition):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not await condition():
            checks.require(self._server.is_running(), f"the server ended before {what}")
            checks.require(time.monotonic() < deadline, f"gave up waiting until {what}")
            await asyncio.sleep(self._pause)

    @contextlib.asynccontextmanager
    async def _phase(self, name):
        self._reader.begin()
        self._began, cpu = time.monotonic(), self._server.cpu_seconds()
        yield
        seconds, cpu = self._elapsed(), self._server.cpu_seconds() - cpu
        reads, peak = await self._reader.end(), self._server.peak_bytes()
        p99 = reads[math.ceil(0.99 * len(reads)) - 1]
        self.figures |= {
            f"{name}_seconds": seconds,
            f"{name}_cpu_seconds": cpu,
            f"{name}_read_p99_seconds": p99,
        }
        print(
            f"{name}: {seconds:.1f} s, server's CPU {cpu:.1f} s, peak {peak / 1e6:.0f} MB, "
            f"reads {p99 * 1000:.0f} ms (p99) and {reads[-1] * 1000:.0f} ms (slowest)",
            file=sys.stderr,
        )

    def _elapsed(self):
        return time.monotonic() - self._began
