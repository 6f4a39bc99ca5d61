"""A node's metadata: that of its configuration, overlaid by what `node meta apply` has set."""

import asyncio
from collections.abc import Callable, Mapping

from steppe.client.node.store import NodeStore
from steppe.model.errors import Invalid, Unavailable
from steppe.model.node import NodeMeta

_LONGEST_KEY = 256
_MOST_BYTES = 64 << 10


class Metadata:
    def __init__(
        self, static: Mapping[str, str], store: NodeStore, on_change: Callable[[], None]
    ) -> None:
        self._static, self._store, self._on_change = dict(static), store, on_change
        self._lock = asyncio.Lock()
        self.current = self._merged()

    async def update(self, changes: dict[str, str | None]) -> NodeMeta:
        """A value of None removes a key, or hides it if the configuration sets it."""
        if not changes:
            return self.current
        async with self._lock:
            before = self._store.node.dynamic_meta
            merged = (before | changes).items()
            after = {key: text for key, text in merged if text is not None or key in self._static}
            _check(after)
            self._store.update_node(dynamic_meta=after)
            await self._store.attempted()
            if failure := self._store.failure:
                self._store.update_node(dynamic_meta=before)
                raise Unavailable(str(failure))
            self.current = self._merged()
            self._on_change()
            return self.current

    def _merged(self) -> NodeMeta:
        dynamic = self._store.node.dynamic_meta
        meta = {key: text for key, text in (self._static | dynamic).items() if text is not None}
        return NodeMeta(meta=meta, dynamic=dynamic, static=self._static)


def _check(meta: dict[str, str | None]) -> None:
    for key in meta:
        words = key.replace("-", "_").split(".")
        if len(key) > _LONGEST_KEY or not all(w and f"_{w}".isidentifier() for w in words):
            raise Invalid(
                f'"{key[:_LONGEST_KEY]}" cannot be a metadata key: use up to '
                f'{_LONGEST_KEY} letters, digits, "_" and "-", with dots between words'
            )
    if sum(len(f"{key}{text or ''}".encode()) for key, text in meta.items()) > _MOST_BYTES:
        raise Invalid(f"a node's dynamic metadata holds at most {_MOST_BYTES >> 10} KiB")
