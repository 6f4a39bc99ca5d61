"""Encoded lists that many requests share, so that a crowd of watchers costs one computation."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple
from weakref import WeakValueDictionary

from steppe.base.caches import SizedCache

CACHE_BYTES = 32 * 2**20


class EncodedList(NamedTuple):
    blocks: list[bytes]  # rows of JSON, each preceded by a comma
    next_token: str = ""


class SharedLists:
    """Keeps the latest version of each list. While one request builds it, the others wait."""

    def __init__(self) -> None:
        self._cache: SizedCache[Hashable, tuple[int, EncodedList]] = SizedCache(CACHE_BYTES)
        self._building: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def get(
        self, key: Hashable, version: int, build: Callable[[], Awaitable[EncodedList]]
    ) -> EncodedList:
        """The list at `version` or later. `key` holds all else that it depends on, rights too."""
        if found := self._current(key, version):
            return found
        async with self._building.setdefault(key, asyncio.Lock()):
            if not (found := self._current(key, version)):
                found = await build()
                self._cache.put(key, (version, found), sum(map(len, found.blocks)) + len(repr(key)))
            return found

    def _current(self, key: Hashable, version: int) -> EncodedList | None:
        cached = self._cache.get(key)
        return cached[1] if cached and cached[0] >= version else None
