"""A journal in one SQLite file.

The file has no index on keys: they are random, so a large write would touch most of its pages. The
journal remembers each record's row instead, and records that were written together stay together.
"""

import asyncio
import contextlib
import sqlite3
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count
from operator import attrgetter
from pathlib import Path
from typing import TypeAlias

from steppe.model.errors import Unavailable
from steppe.model.release import FORMAT
from steppe.state import migrations
from steppe.state.journal import JournalEntry, NewerJournal, UnusableJournal
from steppe.state.steps import slices
from steppe.supervisor import durable

_SCHEMA = """
    BEGIN;
    CREATE TABLE records (kind TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL);
    PRAGMA user_version = {format};
    COMMIT;
"""
# This view lets one statement make many puts and deletes. After each statement the writing thread
# has to wait for the GIL, which a busy event loop is slow to give up.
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
_BLOCK = 4096  # row numbers
_PAGE_BYTES = 8192  # in a smaller one, two running allocations do not fit
# SQLite would checkpoint inside the commit that takes the log to 8 MB, and so delay its reply.
_CHECKPOINT_BYTES = 5 * 2**20
_WAL_BYTES_KEPT = 16 * 2**20  # or the file would stay as large as the largest write ever made

_Row: TypeAlias = tuple[int, str, str, bytes | None]
_value = attrgetter("value")


class SqliteJournal:
    def __init__(self, path: Path) -> None:
        """Open the file, or create it in the newest format. A later release's is left alone."""
        self._path = path
        self._rows: dict[str, dict[str, int]] | None = None  # by kind and key, once all are read
        try:
            if not path.exists():
                path.touch(mode=0o600)
            elif path.with_name(f"{path.name}-wal").exists():
                with contextlib.closing(_read_only(path)) as db:
                    _stamped_format(db, path)
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._prepare()
        except (sqlite3.Error, OSError) as error:
            raise UnusableJournal(f"cannot open {path}: {error}") from error
        self._writer = ThreadPoolExecutor(1, "journal")
        self._logged_bytes = 0  # since the last checkpoint, at least

    def _prepare(self) -> None:
        found = _stamped_format(self._db, self._path)
        self.format: int = found or FORMAT
        self._db.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
        if not found:
            self._db.executescript(_SCHEMA.format(format=FORMAT))
        self._db.execute("PRAGMA temp_store = MEMORY")
        self._db.executescript(_ENTRIES)
        (last,) = self._db.execute("SELECT max(rowid) FROM records").fetchone()
        # Each kind takes its row numbers in blocks. An update of many records of one kind then
        # rewrites few pages.
        blocks = (range(first, first + _BLOCK) for first in count((last or 0) + 1, _BLOCK))
        self._new_rows: dict[str, Iterator[int]] = defaultdict(lambda: chain.from_iterable(blocks))

    def load(self) -> Iterable[JournalEntry]:
        return migrations.convert(self._stored(), self.format, FORMAT)

    def _stored(self) -> Iterator[JournalEntry]:
        rows: dict[str, dict[str, int]] = defaultdict(dict)
        try:
            for row, kind, key, value in self._db.execute("SELECT rowid, * FROM records"):
                rows[kind][key] = row
                yield JournalEntry(kind, key, value)
        except sqlite3.Error as error:
            raise UnusableJournal(f"cannot read {self._path}: {error}") from error
        self._rows = rows

    async def append(self, entries: Sequence[JournalEntry]) -> None:
        """A small write is prepared on the event loop, so that the thread hardly needs the GIL."""
        aside = partial(asyncio.get_running_loop().run_in_executor, self._writer)
        if self.format != FORMAT:
            entries = list(migrations.convert(entries, FORMAT, self.format))
        try:
            if self._rows is None:
                await aside(deque, self._stored(), 0)
            if len(entries) > _ROWS:
                await aside(self._write_large, entries)
            else:
                rows = self._numbered(entries)
                await aside(self._execute, *_insertion(rows))
                self._forget_deleted(rows)
        except sqlite3.DatabaseError as error:
            raise Unavailable(f"cannot write to {self._path}: {error}") from error
        self._logged_bytes += _PAGE_BYTES + sum(map(len, filter(None, map(_value, entries))))
        if self._logged_bytes > _CHECKPOINT_BYTES:
            self._logged_bytes = 0
            self._writer.submit(self._checkpoint)

    async def keep_copy(self) -> str:
        await asyncio.wrap_future(self._writer.submit(self._write_copy))
        return str(self._copy)

    async def rewrite(self, target: int) -> None:
        await asyncio.wrap_future(self._writer.submit(self._rewrite, target))

    @property
    def _copy(self) -> Path:
        return self._path.with_name(f"{self._path.name}.format-{self.format}")

    def _write_copy(self) -> None:
        try:
            with durable.replacing(self._copy) as draft:
                self._db.execute("VACUUM INTO ?", [str(draft)])
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"cannot keep a copy in {self._copy}: {error}") from error

    def _rewrite(self, target: int) -> None:
        changes = list(migrations.changed(self._stored(), self.format, target))
        try:
            with self._db:  # commits, or rolls back
                self._db.execute("BEGIN")
                self._insert(self._numbered(changes))
                self._db.execute(f"PRAGMA user_version = {target}")
        except sqlite3.OperationalError as error:
            # If the disk is full, the room that this try took is needed for ordinary writes.
            with contextlib.suppress(sqlite3.Error, OSError):
                self._copy.unlink(missing_ok=True)
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            raise Unavailable(f"cannot migrate {self._path}: {error}") from error
        self.format = target

    def _checkpoint(self) -> None:
        with contextlib.suppress(sqlite3.Error):  # the log keeps what a full disk refuses
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _write_large(self, entries: Sequence[JournalEntry]) -> None:
        rows = self._numbered(entries)
        with self._db:  # commits, or rolls back
            self._db.execute("BEGIN")
            self._insert(rows)
        self._forget_deleted(rows)

    def _insert(self, rows: list[_Row]) -> None:
        for part in slices(rows, _ROWS):
            self._execute(*_insertion(part))

    def _numbered(self, entries: Sequence[JournalEntry]) -> list[_Row]:
        """The last entry for each record, with the record's row number."""
        assert self._rows is not None
        rows, final = self._rows, {}
        for kind, key, value in entries:
            if not (row := rows[kind].get(key)):
                row = rows[kind][key] = next(self._new_rows[kind])
            final[row] = row, kind, key, value
        return list(final.values())

    def _execute(self, statement: str, values: Sequence[object]) -> None:
        self._db.execute(statement, values)

    def _forget_deleted(self, written: list[_Row]) -> None:
        """Call it only after the write has succeeded: a failed one deletes nothing."""
        assert self._rows is not None
        for _, kind, key, value in written:
            if value is None:
                del self._rows[kind][key]

    def close(self) -> None:
        self._writer.shutdown()
        self._db.close()


def _read_only(path: Path) -> sqlite3.Connection:
    """Open it without side effects. Closing a normal connection would checkpoint the WAL."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&vfs=unix-none", uri=True)


def _stamped_format(db: sqlite3.Connection, path: Path) -> int:
    """The file's format, or zero for a new file. Raises NewerJournal."""
    # One process owns the file. Saying so spares SQLite its shared-memory index.
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        db.close()
        raise NewerJournal(path, found, FORMAT)
    return found


def _insertion(rows: list[_Row]) -> tuple[str, Sequence[object]]:
    """An INSERT and its values, padded with no-ops to a power of two so that it stays cached."""
    size = 1 << (len(rows) - 1).bit_length()
    values = [*chain.from_iterable(rows), *[None] * 4 * (size - len(rows))]
    return "INSERT INTO entries VALUES " + ",".join(["(?,?,?,?)"] * size), values
