"""Sharing a first-come, first-served worker between jobs."""

import asyncio
from collections.abc import Hashable
from weakref import WeakValueDictionary


class KeyedSemaphore:
    """A semaphore for each key, kept only while it is in use.

    Put one in front of a shared queue, and no key has more than `places` entries in that queue.
    So keys take turns, however many requests one of them makes.
    """

    def __init__(self, places: int) -> None:
        self._places = places
        self._by_key: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, key: Hashable) -> asyncio.Semaphore:
        if (found := self._by_key.get(key)) is None:
            found = self._by_key[key] = asyncio.Semaphore(self._places)
        return found
