"""Moving a stopped cluster's state between SQLite and etcd. Either all of it arrives, or none.

The caller holds the data directory's lock.
"""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.keywrap import aes_key_wrap
from msgspec.structs import replace

from steppe.agent import data_dir
from steppe.agent.data_dir import DATABASE
from steppe.agent.key_file import cluster_key, wrapping_key
from steppe.model.errors import Conflict, NotFound
from steppe.model.release import FORMAT
from steppe.model.variable import WrappedKey
from steppe.server.security.keyring import unwrap
from steppe.state import entries as codec
from steppe.state.etcd import transfer
from steppe.state.etcd.settings import EtcdSettings
from steppe.state.journal import JournalEntry
from steppe.state.sqlite import SqliteJournal
from steppe.supervisor import durable

SET_ASIDE = DATABASE.with_name("steppe.db.moved")


async def to_etcd(directory: Path, settings: EtcdSettings) -> int:
    """Move the state, and return its index. The database is renamed, so no server starts on it."""
    path, shared_key = directory / DATABASE, cluster_key(Path(settings.key_file))
    if not path.exists():
        raise NotFound(f"there is no database to move at {path}")
    with contextlib.closing(SqliteJournal(path)) as journal:
        entries = list(journal.load())
        if not (index := codec.load(entries).index):
            raise NotFound(f"{path} holds no state to move")
        own_key = wrapping_key(path.parent, journal)
    await transfer.upload(settings, shared_key, _rewrapped(entries, own_key, shared_key))
    path.rename(directory / SET_ASIDE)
    durable.sync(path.parent)
    return index


async def to_sqlite(directory: Path, settings: EtcdSettings) -> int:
    """Copy the state, and return its index. etcd is left as it is."""
    path, shared_key = directory / DATABASE, cluster_key(Path(settings.key_file))
    entries = await transfer.download(settings, shared_key)
    index = codec.load(entries).index
    data_dir.make_private(path.parent)
    with contextlib.closing(SqliteJournal(path)) as journal:
        if any(journal.load()):
            raise Conflict(f"{path} already holds a cluster: move that file away first")
        await journal.rewrite(FORMAT)  # an older release may have left the empty file
        own_key = wrapping_key(path.parent, journal)
        await journal.append(_rewrapped(entries, shared_key, own_key))
    return index


def _rewrapped(entries: Iterable[JournalEntry], old: bytes, new: bytes) -> list[JournalEntry]:
    """The entries, with the keyring's keys encrypted under the new key in place of the old."""

    def rewrap(entry: JournalEntry) -> JournalEntry:
        key = msgspec.msgpack.decode(entry.value or b"", type=WrappedKey)
        key = replace(key, wrapped=aes_key_wrap(new, unwrap(key, old)))
        return entry._replace(value=msgspec.msgpack.encode(key))

    return [rewrap(entry) if entry.table == "keys" else entry for entry in entries]
