"""A journal in one SQLite file."""

import asyncio
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from steppe.model.errors import Unavailable
from steppe.state.journal import Entry, UnusableJournal

_SCHEMA = """
    BEGIN;
    CREATE TABLE records (
        kind TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (kind, key)
    );
    PRAGMA user_version = {format_version};
    COMMIT;
"""
# A thread waits for the interpreter's lock after each statement, and a busy event loop is slow to
# give it up. Through this view one statement makes many puts and deletes.
_ENTRIES = """
    CREATE TEMP VIEW entries (kind, key, value) AS SELECT NULL, NULL, NULL;
    CREATE TEMP TRIGGER put INSTEAD OF INSERT ON entries WHEN new.value NOT NULL BEGIN
        INSERT INTO records VALUES (new.kind, new.key, new.value)
        ON CONFLICT DO UPDATE SET value = excluded.value;
    END;
    CREATE TEMP TRIGGER remove INSTEAD OF INSERT ON entries WHEN new.value IS NULL BEGIN
        DELETE FROM records WHERE kind = new.kind AND key = new.key;
    END;
"""
_ROWS = 1024  # in one statement
_WAL_KEPT_BYTES = 16 * 2**20  # after a large write
_CACHE_KB = 32 * 1024  # keys are random, so a large write touches most pages of their index
_WAL_BYTES_KEPT = 16 * 2**20  # or the file would stay as large as the largest write ever made


class SqliteJournal:
    def __init__(self, path: Path, format_version: int) -> None:
        """`format_version` is that of the caller's records: a file from a later one is refused."""
        self._path = path
        try:
            path.touch(mode=0o600)
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._prepare(format_version)
        except (sqlite3.Error, OSError) as error:
            raise UnusableJournal(f"cannot open {path}: {error}") from error
        self._writer = ThreadPoolExecutor(1, "journal")

    def _prepare(self, format_version: int) -> None:
        # One process owns the file. Saying so spares SQLite its shared-memory index.
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found > format_version:
            self._db.close()
            raise UnusableJournal(
                f"{self._path} was written by a newer version of Steppe (format {found}; this "
                f"version reads up to {format_version}): upgrade Steppe, or use another directory"
            )
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
        if not found:
            self._db.executescript(_SCHEMA.format(format_version=format_version))
        self._db.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
        self._db.execute(f"PRAGMA journal_size_limit = {_WAL_KEPT_BYTES}")
        self._db.execute("PRAGMA temp_store = MEMORY")
        self._db.executescript(_ENTRIES)

    def load(self) -> Iterator[Entry]:
        try:
            yield from map(Entry._make, self._db.execute("SELECT kind, key, value FROM records"))
        except sqlite3.Error as error:
            raise UnusableJournal(f"cannot read {self._path}: {error}") from error

    async def append(self, entries: Sequence[Entry]) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._writer, self._write, entries)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"cannot write to {self._path}: {error}") from error

    def _write(self, entries: Sequence[Entry]) -> None:
        final = list({entry[:2]: entry for entry in entries}.values())
        if len(final) <= _ROWS:
            self._insert(final)
            return
        with self._db:  # commits, or rolls back
            self._db.execute("BEGIN")
            for start in range(0, len(final), _ROWS):
                self._insert(final[start : start + _ROWS])

    def _insert(self, entries: list[Entry]) -> None:
        """Padded to a power of two with deletions of nothing, so that few statements are needed."""
        rows = 1 << (len(entries) - 1).bit_length()
        values = [*chain.from_iterable(entries), *[None] * 3 * (rows - len(entries))]
        self._db.execute("INSERT INTO entries VALUES " + ",".join(["(?,?,?)"] * rows), values)

    def close(self) -> None:
        self._writer.shutdown()
        self._db.close()
