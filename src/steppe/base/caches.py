"""Caches that are bounded in bytes. A count of entries is no bound where users choose the sizes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_ENTRY_BYTES = 256  # what any entry takes, however small its key and value


class SizedCache(Generic[K, V]):
    """Evicts the least recently used entries once all take more than `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, self.bytes = max_bytes, 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, size: int) -> V:
        """Keep and return the value. `size` is the bytes that it and its key keep alive."""
        size += _ENTRY_BYTES
        if replaced := self._entries.pop(key, None):
            self.bytes -= replaced[1]
        if size <= self.max_bytes:
            self._entries[key] = value, size
            self.bytes += size
        while self.bytes > self.max_bytes:
            _, (_, freed) = self._entries.popitem(last=False)
            self.bytes -= freed
        return value


def sized_cache(
    max_bytes: int, size_of: Callable[[Any], int]
) -> Callable[[Callable[[K], V]], Callable[[K], V]]:
    """Like `lru_cache`, and as thread-safe. `size_of` tells the bytes from the one argument."""

    def decorate(function: Callable[[K], V]) -> Callable[[K], V]:
        cache: SizedCache[K, tuple[V]] = SizedCache(max_bytes)  # wrapped, as a result may be None
        lock = threading.Lock()

        @wraps(function)
        def cached(key: K) -> V:
            with lock:
                found = cache.get(key)
            if not found:
                found = (function(key),)
                with lock:
                    cache.put(key, found, size_of(key))
            return found[0]

        return cached

    return decorate
