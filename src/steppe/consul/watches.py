"""Watches Consul for templates, with one blocking query for each distinct read."""

import asyncio
from collections.abc import Collection
from typing import NoReturn

from steppe.base.retry import Backoff
from steppe.consul.api import MOST_CONNECTIONS, ConsulApi
from steppe.consul.sync import FIRST_RETRY_SECONDS
from steppe.model.consul import ConsulAnswer, ConsulQuery
from steppe.model.errors import Unavailable

_WAIT_SECONDS = 300
_JITTER = 1 / 16  # Consul waits up to this much longer
_PAUSE_SECONDS = 0.1  # between two queries for one thing, however busy it is
_POLL_SECONDS = 5
_MOST_BLOCKING = MOST_CONNECTIONS - 32  # the rest are polled, so that the sync has connections
_MOST_AT_ONCE = 8  # of those that do not block
_LONGEST_RETRY_SECONDS = 15


class ConsulWatches:
    """The latest answer to each watched query. `run` keeps them up to date."""

    def __init__(self, api: ConsulApi) -> None:
        self._api = api
        self._readers: dict[ConsulQuery, set[asyncio.Event]] = {}
        self._answers: dict[ConsulQuery, ConsulAnswer] = {}
        self._queries_changed = asyncio.Event()
        self._blocking = asyncio.Semaphore(_MOST_BLOCKING)
        self._polling = asyncio.Semaphore(_MOST_AT_ONCE)

    def answer(self, query: ConsulQuery) -> ConsulAnswer | None:
        """None until the first attempt ends. The last body is kept during an outage."""
        return self._answers.get(query)

    def watch(self, reader: asyncio.Event, queries: Collection[ConsulQuery]) -> None:
        """Replace the reader's set of queries. Its event is set for each new answer."""
        for query in queries:
            self._readers.setdefault(query, set()).add(reader)
        for query, readers in list(self._readers.items()):
            if query not in queries:
                readers.discard(reader)
            if not readers:
                del self._readers[query]
        self._queries_changed.set()

    async def run(self) -> NoReturn:
        following: dict[ConsulQuery, asyncio.Task[NoReturn]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._queries_changed.clear()
                for query in following.keys() - self._readers.keys():
                    following.pop(query).cancel()
                    self._answers.pop(query, None)
                for query in self._readers.keys() - following.keys():
                    following[query] = tasks.create_task(self._follow(query))
                await self._queries_changed.wait()

    async def _follow(self, query: ConsulQuery) -> NoReturn:
        version, backoff = 0, Backoff(FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        while True:
            try:
                version = await self._ask(query, version)
                backoff.reset()
            except Unavailable as error:
                known = self._answers.get(query)
                self._publish(query, ConsulAnswer(known.body if known else None, str(error)))
                await backoff.wait()
                version = 0

    async def _ask(self, query: ConsulQuery, version: int) -> int:
        """Make one query, and return the Consul index to wait on next."""
        parameters, wait = dict(query.parameters), 0.0
        limit = self._polling
        if version and not self._blocking.locked():
            parameters |= {"index": str(version), "wait": f"{_WAIT_SECONDS}s"}
            limit, wait = self._blocking, _WAIT_SECONDS * (1 + _JITTER)
        elif version:
            await asyncio.sleep(_POLL_SECONDS)
        async with limit:
            reply = await self._api.request(
                "GET",
                query.path,
                query=parameters,
                token=query.token,
                wait_seconds=wait,
                may_be_absent=True,
            )
        self._publish(query, ConsulAnswer(reply.body if reply.is_found else b"null"))
        await asyncio.sleep(_PAUSE_SECONDS if reply.version else _POLL_SECONDS)
        # An index that falls means that Consul's state was reset.
        return reply.version if reply.version >= version else 0

    def _publish(self, query: ConsulQuery, answer: ConsulAnswer) -> None:
        if answer != self._answers.get(query):
            self._answers[query] = answer
            for reader in self._readers.get(query, ()):
                reader.set()
