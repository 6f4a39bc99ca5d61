"""The leader's fenced writes: each succeeds only if its term has not ended."""

import asyncio
import hashlib
import itertools
import os
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from steppe.state.etcd.gateway import EtcdError, OutOfSpace
from steppe.state.etcd.keys import EtcdKeys, TxnPart
from steppe.state.etcd.layout import LEADER, Manifest, numbered
from steppe.state.journal import NotLeader, OutcomeUnknown

INLINE_BYTES = 32 * 1024
CHUNK_BYTES = 256 * 1024  # etcd takes 1.5 MiB in a request, but a busy one is slow to parse so much

REPLACED = "this server is no longer the leader"


class Term:
    """One period in which this server leads."""

    def __init__(self, keys: EtcdKeys, number: int) -> None:
        """`number` is the revision of the leader's key. Term 0 lasts while there is no leader."""
        self.number, self._keys = number, keys
        self.ended, self.why_ended = asyncio.Event(), ""
        self._attempts = itertools.count()

    def end(self, why: str) -> None:
        self.why_ended = self.why_ended or why
        self.ended.set()

    def new_attempt(self) -> str:
        """An ID for one write. IDs rise, so that a late request cannot delete newer chunks."""
        return f"{numbered(self.number)}-{numbered(next(self._attempts))}-{os.urandom(4).hex()}"

    async def stage(self, manifest: Manifest, body: bytes, parent: str, guard: TxnPart) -> Manifest:
        """Attach the body to the manifest: inline, or by writing it as chunks below `parent`."""
        if len(body) <= INLINE_BYTES:
            return replace(manifest, body=body)
        keys, folder, digest = self._keys, f"{parent}{manifest.attempt}/", hashlib.sha256()
        abandoned = keys.delete(parent, before=manifest.attempt)
        for number, start in enumerate(range(0, len(body), CHUNK_BYTES)):
            digest.update(chunk := body[start : start + CHUNK_BYTES])
            put = keys.put(folder + numbered(number), chunk)
            if not await keys.change(self._guarded(guard), [abandoned, put]):
                raise self._replaced()
        return replace(manifest, folder=folder, size=len(body), sha256=digest.digest())

    async def commit(
        self, name: str, manifest: Manifest, guard: TxnPart, also: Sequence[TxnPart]
    ) -> int:
        """Write the manifest, and return the revision.

        If the outcome is unknown, the term ends. A write still in flight cannot succeed once the
        next term has begun, so the next leader knows for certain.
        """
        value, conditions = msgspec.msgpack.encode(manifest), self._guarded(guard)
        if manifest.folder:
            conditions.append(self._keys.exists(manifest.folder + numbered(0)))
        operations = [self._keys.put(name, value), *also]
        rejection: EtcdError | None = None
        try:
            if revision := await self._keys.change(conditions, operations):
                return revision
        except EtcdError as error:
            if error.may_have_applied:
                raise self._unknown(str(error)) from None
            if not isinstance(error, OutOfSpace):
                raise
            rejection = error
        return await self._find_out(name, value, rejection)

    async def _find_out(self, name: str, value: bytes, rejection: EtcdError | None) -> int:
        """After a refused commit, check whether an earlier try of it succeeded. None still can."""
        try:
            item = (await self._keys.read(name)).items.get(name)
        except EtcdError as error:
            raise self._unknown(str(error)) from None
        if item and item.value == value:
            return item.mod_revision
        if rejection:
            raise rejection
        if item:
            raise self._replaced()
        raise self._unknown(REPLACED)  # the next leader may have trimmed it already

    def _guarded(self, guard: TxnPart) -> list[TxnPart]:
        if self.ended.is_set():
            raise NotLeader(self.why_ended)
        return [self._keys.is_at(LEADER, self.number), guard]

    def _replaced(self) -> NotLeader:
        self.end(REPLACED)
        return NotLeader(REPLACED)

    def _unknown(self, cause: str) -> OutcomeUnknown:
        self.end(cause)
        return OutcomeUnknown(f"the write may or may not have been made: {cause}")
