"""A journal in SQLite and a snapshot, across a change of format."""

import contextlib
import shutil
import sqlite3
from functools import partial

import msgspec
import pytest

from steppe.client.node.store import StoredRecords
from steppe.model.cluster import Namespace
from steppe.model.errors import NewerFormat
from steppe.model.release import FORMAT
from steppe.state import archive, migrations
from steppe.state.journal import JournalEntry, UnusableJournal
from steppe.state.sqlite import SqliteJournal
from tests.upgrade.fixtures import rows_of
from tests.upgrade.namespaces import descriptions, entry, stored_descriptions
from tests.upgrade.planted import NEXT_FORMAT, plant_migration

COUNT = 3000  # several statements, and more pages than SQLite keeps in memory
OLD = [f"{number} {'x' * 1000}" for number in range(COUNT)]
NEW = [f"new {each}" for each in OLD]


@pytest.fixture
async def journal(tmp_path, monkeypatch):
    """Written in this format, and opened by the next."""
    (path := tmp_path / "live/steppe.db").parent.mkdir()
    with contextlib.closing(SqliteJournal(path)) as earlier:
        await earlier.append([entry(str(number), text) for number, text in enumerate(OLD)])
    plant_migration(monkeypatch)
    with contextlib.closing(SqliteJournal(path)) as journal:
        yield journal


async def test_until_it_migrates_it_is_written_in_the_older_format(journal, tmp_path):
    await journal.append([entry("later", "new later")])
    assert descriptions(journal.load()) == [*NEW, "new later"]
    journal.close()
    assert stored_descriptions(tmp_path / "live/steppe.db") == (FORMAT, [*OLD, "later"])


async def test_it_migrates_once_and_keeps_a_private_copy(journal, tmp_path):
    for _ in range(2):
        await migrations.migrate(journal, NEXT_FORMAT)
    await journal.append([entry("later", "new later")])
    assert descriptions(journal.load()) == [*NEW, "new later"]
    journal.close()
    assert stored_descriptions(tmp_path / "live/steppe.db") == (NEXT_FORMAT, [*NEW, "new later"])
    copy = tmp_path / f"live/steppe.db.format-{FORMAT}"
    assert (stored_descriptions(copy), copy.stat().st_mode & 0o777) == ((FORMAT, OLD), 0o600)


def between(look, work, *arguments):
    look()
    work(*arguments)
    look()


async def test_a_kill_at_any_point_leaves_the_old_state_or_the_new(journal, tmp_path, monkeypatch):
    """A killed process leaves its files as they are at that moment, so copies stand for kills."""
    images = []

    def take_image(*_):
        images.append(shutil.copytree(tmp_path / "live", tmp_path / str(len(images))))

    journal._db.set_progress_handler(take_image, 20_000)  # steps of SQLite's virtual machine
    monkeypatch.setattr(journal, "_rewrite", partial(between, take_image, journal._rewrite))
    await migrations.migrate(journal, NEXT_FORMAT)
    formats = []
    for image in images:
        with contextlib.closing(SqliteJournal(image / "steppe.db")) as reopened:
            assert descriptions(reopened.load()) == NEW
            formats.append(reopened.format)
        for copy in image.glob("steppe.db.format-*"):
            assert stored_descriptions(copy) == (FORMAT, OLD)
        assert reopened.format == FORMAT or any(image.glob("steppe.db.format-*"))
        shutil.rmtree(image)
    assert formats == [FORMAT] * (len(images) - 1) + [NEXT_FORMAT] and len(images) > 5


def test_a_snapshot_is_written_in_the_clusters_format_and_read_in_any(monkeypatch):
    tables = {"namespaces": [Namespace(name="a", description="new text")]}
    with monkeypatch.context() as patch:
        plant_migration(patch)
        held, moved_on = (archive.pack(tables, 7, 0, each) for each in (FORMAT, NEXT_FORMAT))
        for packed in held, moved_on:
            assert archive.unpack(packed).tables["namespaces"] == tables["namespaces"]
    assert archive.unpack(held).tables["namespaces"][0].description == "text"


@pytest.mark.parametrize("was_killed", [False, True])
def test_a_newer_file_is_refused_and_not_touched(tmp_path, was_killed):
    (live := tmp_path / "live").mkdir()
    SqliteJournal(live / "steppe.db").close()
    with contextlib.closing(sqlite3.connect(live / "steppe.db")) as db:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        db.execute(f"PRAGMA user_version = {NEXT_FORMAT}")
        folder = shutil.copytree(live, tmp_path / "killed") if was_killed else live

    def files():
        return {
            each.name: (each.read_bytes(), each.stat().st_mtime_ns) for each in folder.iterdir()
        }

    before = files()
    assert ("steppe.db-wal" in before) == was_killed
    with pytest.raises(NewerFormat, match=f"steppe.db was written by a newer.*{NEXT_FORMAT}"):
        SqliteJournal(folder / "steppe.db")
    assert files() == before


async def test_a_table_that_a_node_does_not_know_is_named(tmp_path):
    with contextlib.closing(SqliteJournal(tmp_path / "node.db")) as journal:
        await journal.append([JournalEntry("novelties", "a", msgspec.msgpack.encode({}))])
        with pytest.raises(UnusableJournal, match='table "novelties" that is new: upgrade'):
            StoredRecords(journal)
    assert rows_of(tmp_path / "node.db")[1] == {"novelties": [{}]}
