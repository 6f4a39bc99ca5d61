"""Reading the log as of one etcd revision, so that trimming meanwhile cannot disturb it."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from steppe.model.release import FORMAT
from steppe.state import migrations
from steppe.state.etcd import layout, pieces
from steppe.state.etcd.keys import EtcdKeys
from steppe.state.etcd.layout import HEAD, LOG, SNAPSHOT, Manifest, Position, numbered
from steppe.state.etcd.sealing import Sealer, damaged
from steppe.state.journal import JournalEntry, UnusableJournal
from steppe.state.steps import run_cooperatively

_PAGE = 128  # batches


class LogTrimmed(UnusableJournal):
    """The next batch is no longer in the log."""


class StoredSnapshot(NamedTuple):
    manifest: Manifest
    revision: int  # at which it was written


class LogReader(NamedTuple):
    """A consistent view of the snapshot and the log."""

    keys: EtcdKeys
    sealer: Sealer
    revision: int
    position: Position
    head_revision: int  # 0 if there is no cluster
    format: int = FORMAT

    @classmethod
    async def now(cls, keys: EtcdKeys, sealer: Sealer) -> "LogReader":
        found = await keys.read(HEAD)
        if not (item := found.items.get(HEAD)):
            return cls(keys, sealer, found.revision, Position(), 0)
        head = layout.parse_head(item.value)
        if head.key_id != sealer.key_id:
            raise UnusableJournal(
                "key_file does not hold the key of the cluster in etcd: copy the file from one of "
                "its servers, or give a new cluster another prefix"
            )
        return cls(keys, sealer, found.revision, head.position, item.mod_revision, head.records)

    async def batches_after(
        self, at: Position
    ) -> AsyncIterator[tuple[Manifest, list[JournalEntry]]]:
        async for manifest, packed in self._log_after(at):
            yield (
                manifest,
                await _current(await run_cooperatively(pieces.unpack(packed)), manifest.records),
            )

    async def snapshot(self) -> StoredSnapshot | None:
        item = (await self.keys.read(SNAPSHOT, revision=self.revision)).items.get(SNAPSHOT)
        if not item:
            return None
        return StoredSnapshot(layout.parse_manifest(item.value, SNAPSHOT), item.mod_revision)

    async def everything(self) -> list[JournalEntry]:
        """The newest value of every record, in the newest format."""
        return await _current(await self.as_stored(), self.format)

    async def as_stored(self) -> list[JournalEntry]:
        """The newest value of every record, in the stored format."""
        return await run_cooperatively(pieces.newest(await self.history()))

    async def history(self) -> list[bytes]:
        """The pieces of the snapshot, and of the log since."""
        packed, start = [], Position()
        if snapshot := await self.snapshot():
            start = snapshot.manifest.position
            packed = await self._pieces(snapshot.manifest, SNAPSHOT)
        async for _, batch in self._log_after(start):
            packed += batch
        return packed

    async def _log_after(self, at: Position) -> AsyncIterator[tuple[Manifest, list[bytes]]]:
        while at.sequence < self.position.sequence:
            start = numbered(at.sequence + 1)
            page = await self.keys.read(LOG, start=start, limit=_PAGE, revision=self.revision)
            if LOG + start not in page.items:
                raise LogTrimmed(*damaged(LOG + start).args)
            for name, item in page.items.items():
                manifest = layout.parse_manifest(item.value, name)
                if manifest.follows != at.attempt:
                    raise rolled_back()
                at = manifest.position
                yield manifest, await self._pieces(manifest, name)

    async def _pieces(self, manifest: Manifest, name: str) -> list[bytes]:
        body = manifest.body or await self._chunks(manifest, name)
        return self.sealer.open_pieces(body, name)

    async def _chunks(self, manifest: Manifest, name: str) -> bytes:
        chunks: list[bytes] = []
        digest = hashlib.sha256()
        while sum(map(len, chunks)) < manifest.size:
            found = await self.keys.read(
                manifest.folder + numbered(len(chunks)), revision=self.revision
            )
            if not (chunk := b"".join(item.value for item in found.items.values())):
                break
            chunks.append(chunk)
            digest.update(chunk)
        if digest.digest() != manifest.sha256:
            raise damaged(f"a chunk of {name}")
        return b"".join(chunks)


async def _current(entries: list[JournalEntry], source: int) -> list[JournalEntry]:
    if source == FORMAT:
        return entries
    return await asyncio.to_thread(list, migrations.convert(entries, source, FORMAT))


def rolled_back() -> UnusableJournal:
    return UnusableJournal(
        "etcd no longer holds what this server has read from it, as after a restore or a "
        "deletion: start the server again, to take what etcd holds now"
    )
