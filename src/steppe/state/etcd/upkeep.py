"""Snapshots, trimming and compaction, by which the leader keeps etcd from growing."""

import asyncio
import logging
from typing import NoReturn

from steppe.model.errors import Unavailable
from steppe.state.etcd import pieces
from steppe.state.etcd.layout import LOG, LOG_CHUNKS, SNAPSHOT, SNAPSHOT_CHUNKS, Manifest, numbered
from steppe.state.etcd.log import EtcdJournal
from steppe.state.etcd.reader import Reader, Stored
from steppe.state.etcd.term import Term
from steppe.state.steps import run_cooperatively

log = logging.getLogger(__name__)

LEAST_LOG_BYTES = 4 * 2**20  # between two snapshots
_LOOK_SECONDS = 0.25
_RETRY_SECONDS = 10


async def keep_bounded(journal: EtcdJournal, term: Term, *, compact: bool) -> NoReturn:
    due = 0  # the log's weight at which to look at etcd
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        try:
            if journal.position.weight >= due:
                due = await _tidy_if_due(await journal.read(), term, compact)
        except Unavailable as error:
            log.warning("cannot trim the log in etcd, trying again soon: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)


async def _tidy_if_due(reader: Reader, term: Term, compact: bool) -> int:
    """Waiting until the log outweighs the snapshot keeps the work in proportion to the writes."""
    last = await reader.snapshot()
    due = LEAST_LOG_BYTES
    if last:
        due = last.manifest.position.weight + max(last.manifest.size, LEAST_LOG_BYTES)
    if reader.position.weight >= due:
        await _snapshot(reader, term, last)
        if last and compact:
            await _compact(reader, last.revision)
    return due


async def _snapshot(reader: Reader, term: Term, last: Stored | None) -> None:
    """The log stays as far back as the last snapshot, for followers that are a little behind."""
    keys, last_revision = reader.keys, last.revision if last else 0
    body = reader.sealer.seal_pieces(
        await run_cooperatively(pieces.compact(await reader.history())), SNAPSHOT
    )
    unchanged, generation = keys.is_at(SNAPSHOT, last_revision), f"{numbered(last_revision)}/"
    manifest = Manifest(position=reader.position, attempt=term.new_attempt())
    manifest = await term.stage(manifest, body, SNAPSHOT_CHUNKS + generation, unchanged)
    first_kept = numbered(last.manifest.position.sequence + 1 if last else 1)
    trims = [
        keys.delete(SNAPSHOT_CHUNKS, before=generation + manifest.attempt),
        keys.delete(LOG, before=first_kept),
        keys.delete(LOG_CHUNKS, before=first_kept),
    ]
    await term.commit(SNAPSHOT, manifest, unchanged, trims)


async def _compact(reader: Reader, revision: int) -> None:
    try:
        await reader.keys.gateway.call("kv/compaction", {"revision": revision})
    except Unavailable as error:
        if "has been compacted" not in str(error):  # etcd or another user came first
            log.warning("cannot compact etcd, which grows until something does: %s", error)
