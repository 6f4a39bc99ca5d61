"""Reads of one job, from a process that the simulated nodes cannot hold up.

They are sent at a steady pace, answered or not, and timed from when each was due. A reader that
waited for each answer would count a stall only once.
"""

import asyncio
import contextlib
import itertools
import math
import multiprocessing
import time

import aiohttp
import uvloop

_PACE_SECONDS = 0.02
_CONNECTIONS = 50  # the server allows one address 100. A wait for one counts in the read's time


class Reader:
    def __init__(self, url):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(url, theirs), daemon=True)
        self._process.start()
        self._pipe.recv()

    def close(self):
        self._process.kill()
        self._process.join()

    def begin(self):
        self._pipe.send("begin")

    async def end(self):
        """The seconds that each read took, in rising order. One that failed took for ever."""
        self._pipe.send("end")
        return sorted(await asyncio.to_thread(self._pipe.recv))


def _serve(url, pipe):
    pipe.send("ready")
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while pipe.recv():
            pipe.send(uvloop.run(_read_until_told(url, pipe)))


async def _read_until_told(url, pipe):
    reads, connector = [], aiohttp.TCPConnector(limit=_CONNECTIONS)
    async with aiohttp.ClientSession(connector=connector) as http, asyncio.TaskGroup() as tasks:
        for due in itertools.count(time.monotonic(), _PACE_SECONDS):
            await asyncio.sleep(due - time.monotonic())
            reads.append(tasks.create_task(_read(http, url, due)))
            if pipe.poll():
                break
    pipe.recv()
    return [each.result() for each in reads]


async def _read(http, url, due):
    try:
        async with http.get(url, raise_for_status=True) as response:
            await response.read()
    except (aiohttp.ClientError, OSError):
        return math.inf
    return time.monotonic() - due
