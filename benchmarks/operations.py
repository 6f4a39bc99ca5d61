"""Time what an operator does to a whole fleet, at two sizes. Time must grow as the work does."""

import argparse
import asyncio
import contextlib
import gc
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.fleet import checks, machines
from benchmarks.fleet.api import Api
from benchmarks.fleet.nodes import Fleet
from benchmarks.fleet.server import Server

_SLOTS = 3  # on each node: one for the system job, and two for the service
_PARALLEL = 10
_GROWTH = 1.5  # of the time for each node
_PATIENCE_SECONDS = 900


class Operations:
    """Each node runs the system job, and the service has as many copies as there are nodes."""

    def __init__(self, server, http, size):
        self._server, self._http, self._api, self._size = server, http, Api(http), size
        self._fleet = Fleet(size, _SLOTS, server.rpc_port)
        self.seconds = {}

    async def run(self):
        await self._until(lambda: self._api.answers("/v1/status/leader"))
        size, fleet = self._size, self._fleet
        async with fleet.switched_on():
            await self._until(self._have_joined)
            async with self._timed("A system job"):
                await self._deploy("agent", 1, Type="system", Priority=90)
                await self._until_running(size)
            async with self._timed("A rolling update of it"):
                await self._deploy("agent", 1, Type="system", Priority=90, Meta={"release": "2"})
            async with self._timed("Eligibility of a tenth, off and on"):
                await self._toggle_eligibility(fleet.nodes[::10])
            await self._deploy("web", size)
            first = checks.whereabouts(fleet)
            async with self._timed("A rolling update"):
                await self._deploy("web", size, Meta={"release": "2"})
            updated = checks.whereabouts(fleet)
            checks.require(len(first.keys() & updated.keys()) == size, "some were not replaced")
            async with self._timed("An update in place"):
                await self._deploy("web", size, Meta={"release": "2"}, Priority=51)
            checks.require(checks.whereabouts(fleet) == updated, "some were replaced")
            async with self._timed("Draining a tenth of the nodes"):
                await self._drain(fleet.nodes[::10])
            async with self._timed("Preempting the service"):
                await self._preempt(size - len(fleet.nodes[::10]))
            checks.require(fleet.fullest <= _SLOTS, f"a node was given {fleet.fullest}")

    async def _deploy(self, name, count, **fields):
        job = machines.job(name, count)["Job"] | fields
        pace = {"MaxParallel": _PARALLEL}
        job["TaskGroups"][0]["Update"] = pace
        if job.get("Type") != "system":
            job["TaskGroups"][0]["Migrate"] = pace
        await self._api.register({"Job": job})
        version = (await self._api.get(f"/v1/job/{name}"))["Version"]

        async def has_succeeded():
            found = await self._api.get(f"/v1/job/{name}/deployment")
            return found and (found["JobVersion"], found["Status"]) == (version, "successful")

        await self._until(has_succeeded)

    async def _toggle_eligibility(self, nodes):
        for eligibility in "ineligible", "eligible":
            for node in nodes:
                path = f"/v1/node/{node.fingerprint.id}/eligibility"
                await self._put(path, {"Eligibility": eligibility})
        await self._until(self._api.is_idle)

    async def _drain(self, nodes):
        for node in nodes:
            await self._put(f"/v1/node/{node.fingerprint.id}/drain", {"DrainSpec": {}})

        async def are_empty():
            return not any(node.running for node in nodes)

        await self._until(are_empty)
        await self._until_running(2 * self._size - len(nodes))

    async def _preempt(self, nodes):
        """Each copy needs both of the service's slots on a node."""
        settings = {"PreemptionConfig": {"ServiceSchedulerEnabled": True}}
        await self._put("/v1/operator/scheduler/configuration", settings)
        job = machines.job("urgent", nodes)["Job"] | {"Priority": 70}
        job["TaskGroups"][0]["Tasks"][0]["Resources"]["MemoryMB"] *= 2
        await self._api.register({"Job": job})

        async def has_displaced():
            summary = await self._api.get("/v1/job/urgent/summary")
            return summary["Summary"][machines.TASK]["Running"] == nodes

        await self._until(has_displaced)
        await self._until(self._api.is_idle)

    async def _put(self, path, body):
        async with self._http.put(path, json=body) as response:
            await response.read()

    async def _have_joined(self):
        return len(self._fleet.in_session) == self._size

    async def _until_running(self, count):
        async def is_reached():
            return self._fleet.running == count == (await self._api.totals())["Running"]

        await self._until(is_reached)

    async def _until(self, condition):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not await condition():
            checks.require(self._server.is_running(), "the server ended")
            checks.require(time.monotonic() < deadline, "gave up waiting")
            await asyncio.sleep(0.02)

    @contextlib.asynccontextmanager
    async def _timed(self, name):
        began, cpu = time.monotonic(), self._server.cpu_seconds()
        print(f"{name}...", file=sys.stderr, flush=True)
        yield
        self.seconds[name] = time.monotonic() - began, self._server.cpu_seconds() - cpu


async def _measure(server, size):
    async with aiohttp.ClientSession(server.url, raise_for_status=True) as http:
        await (operations := Operations(server, http, size)).run()
    return operations.seconds


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.operations", description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10_000], metavar="N")
    sizes = parser.parse_args().nodes
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it tidies up
    gc.set_threshold(100_000)  # the nodes must not stall, and they make few cycles
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    runs = []
    for size in sizes:
        with tempfile.TemporaryDirectory(prefix="operations") as directory:
            (server := Server(Path(directory), "")).start()
            try:
                runs.append(uvloop.run(_measure(server, size)))
            except checks.Failed as failure:
                sys.exit(f"FAILED: {failure}\n{server.log.read_text(errors='replace')[-3000:]}")
            finally:
                server.kill()
    print(f"{'Seconds (server CPU), by nodes':32}" + "".join(f"{size:>18,}" for size in sizes))
    missed = False
    for name in runs[0]:
        cells = "".join(f"{run[name][0]:>10.2f} ({run[name][1]:5.2f})" for run in runs)
        growth = runs[-1][name][0] / runs[0][name][0]
        missed |= (is_steep := growth > _GROWTH * sizes[-1] / sizes[0])
        print(f"{name:32}{cells}{growth:8.1f} times{'  MISSED' * is_steep}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
