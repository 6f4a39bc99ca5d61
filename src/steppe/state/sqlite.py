"""A journal in one SQLite file.

The file has no index of keys. They are random, so a large write would touch most of its pages.
Each record's row is remembered instead, and records that were made together lie together.
"""

import asyncio
import sqlite3
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import TypeAlias

from steppe.model.errors import Unavailable
from steppe.state.journal import Entry, UnusableJournal

_SCHEMA = """
    BEGIN;
    CREATE TABLE records (kind TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL);
    PRAGMA user_version = {format_version};
    COMMIT;
"""
# A thread waits for the interpreter's lock after each statement, and a busy event loop is slow to
# give it up. Through this view one statement makes many puts and deletes.
_ENTRIES = """
    CREATE TEMP VIEW entries (row, kind, key, value) AS SELECT NULL, NULL, NULL, NULL;
    CREATE TEMP TRIGGER put INSTEAD OF INSERT ON entries WHEN new.value NOT NULL BEGIN
        REPLACE INTO records (rowid, kind, key, value)
        VALUES (new.row, new.kind, new.key, new.value);
    END;
    CREATE TEMP TRIGGER remove INSTEAD OF INSERT ON entries WHEN new.value IS NULL BEGIN
        DELETE FROM records WHERE rowid = new.row;
    END;
"""
_ROWS = 1024  # in one statement
_PAGE_BYTES = 8192  # in a smaller one, two running allocations do not fit
_WAL_BYTES_KEPT = 16 * 2**20  # or the file would stay as large as the largest write ever made

_Row: TypeAlias = tuple[int, str, str, bytes | None]


class SqliteJournal:
    def __init__(self, path: Path, format_version: int) -> None:
        """`format_version` is that of the caller's records: a file from a later one is refused."""
        self._path = path
        self._rows: dict[str, dict[str, int]] | None = None  # by kind and key, once all are read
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
        self._db.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
        if not found:
            self._db.executescript(_SCHEMA.format(format_version=format_version))
        self._db.execute("PRAGMA temp_store = MEMORY")
        self._db.executescript(_ENTRIES)
        (last,) = self._db.execute("SELECT max(rowid) FROM records").fetchone()
        self._new_rows = count((last or 0) + 1)

    def load(self) -> Iterator[Entry]:
        rows: dict[str, dict[str, int]] = defaultdict(dict)
        try:
            for row, kind, key, value in self._db.execute("SELECT rowid, * FROM records"):
                rows[kind][key] = row
                yield Entry(kind, key, value)
        except sqlite3.Error as error:
            raise UnusableJournal(f"cannot read {self._path}: {error}") from error
        self._rows = rows

    async def append(self, entries: Sequence[Entry]) -> None:
        """The loop prepares a small write, so that the thread hardly needs the interpreter."""
        aside = partial(asyncio.get_running_loop().run_in_executor, self._writer)
        try:
            if self._rows is None:
                await aside(deque, self.load(), 0)
            if len(entries) > _ROWS:
                await aside(self._write_large, entries)
            else:
                rows = self._numbered(entries)
                await aside(self._execute, *_insertion(rows))
                self._forget_deleted(rows)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"cannot write to {self._path}: {error}") from error

    def _write_large(self, entries: Sequence[Entry]) -> None:
        rows = self._numbered(entries)
        with self._db:  # commits, or rolls back
            self._db.execute("BEGIN")
            for start in range(0, len(rows), _ROWS):
                self._execute(*_insertion(rows[start : start + _ROWS]))
        self._forget_deleted(rows)

    def _numbered(self, entries: Sequence[Entry]) -> list[_Row]:
        """The last entry for each record, with its row."""
        assert self._rows is not None
        rows, final = self._rows, {}
        for kind, key, value in entries:
            if not (row := rows[kind].get(key)):
                row = rows[kind][key] = next(self._new_rows)
            final[row] = row, kind, key, value
        return list(final.values())

    def _execute(self, statement: str, values: Sequence[object]) -> None:
        self._db.execute(statement, values)

    def _forget_deleted(self, written: list[_Row]) -> None:
        """Only afterwards: a write that fails deletes nothing."""
        assert self._rows is not None
        for _, kind, key, value in written:
            if value is None:
                del self._rows[kind][key]

    def close(self) -> None:
        self._writer.shutdown()
        self._db.close()


def _insertion(rows: list[_Row]) -> tuple[str, Sequence[object]]:
    """Padded to a power of two with deletions of nothing, so that few statements are needed."""
    size = 1 << (len(rows) - 1).bit_length()
    values = [*chain.from_iterable(rows), *[None] * 4 * (size - len(rows))]
    return "INSERT INTO entries VALUES " + ",".join(["(?,?,?,?)"] * size), values
