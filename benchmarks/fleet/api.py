"""The few questions that the benchmark puts to the server."""

import io
from collections import Counter
from typing import Any

import aiohttp
import msgspec

_SNAPSHOT = "/v1/operator/snapshot"
_PATIENT = aiohttp.ClientTimeout(1800)


class Api:
    def __init__(self, http):
        self._http = http

    async def get(self, path, kind=Any):
        async with self._http.get(path) as response:
            return msgspec.json.decode(await response.read(), type=kind)

    async def register(self, job):
        async with self._http.put("/v1/jobs", json=job) as response:
            await response.read()

    async def save_snapshot(self):
        async with self._http.get(_SNAPSHOT, timeout=_PATIENT) as response:
            return await response.read()

    async def restore_snapshot(self, snapshot):
        async with self._http.put(_SNAPSHOT, data=io.BytesIO(snapshot), timeout=_PATIENT) as reply:
            await reply.read()

    async def answers(self, path):
        try:
            return bool(await self.get(path))
        except aiohttp.ClientError:
            return False

    async def totals(self):
        """Allocations by status, over all jobs. What the API shows is durable."""
        totals = Counter()
        for stub in await self.get("/v1/jobs"):
            for row in stub["JobSummary"]["Summary"].values():
                totals.update(row)
        return totals

    async def is_idle(self):
        return not await self.get("/v1/evaluations?status=pending&per_page=1")
