"""The state in a real etcd: as each release stored it, and across a change of format."""

import asyncio
import gzip
import os
import time
from random import Random

import msgspec
import pytest

from steppe.model.errors import NewerFormat
from steppe.model.release import EARLIER_RELEASES, FORMAT, Release
from steppe.state import entries
from steppe.state.etcd.cluster import joined
from steppe.state.etcd.keys import EtcdKeys
from steppe.state.etcd.member import ServerMember
from steppe.state.etcd.transfer import download
from steppe.state.journal import NotLeader, UnusableJournal
from steppe.state.store import Store
from tests.acceptance.etcd_members import running_etcd
from tests.acceptance.etcd_servers import joining, serving, until
from tests.state.journals import noise
from tests.upgrade.fixtures import FIXTURES, assert_whole, rows_of
from tests.upgrade.namespaces import descriptions
from tests.upgrade.planted import NEXT_FORMAT, plant_migration

OLD = ["small", noise(400_000)]  # the copy and the migration each take several requests
NEW = [f"new {each}" for each in OLD]


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with running_etcd(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd


@pytest.fixture
async def settings(etcd):
    """Of a cluster that has been written in this format."""
    settings = etcd.settings(prefix=f"/{os.urandom(4).hex()}")
    async with serving(settings, "a") as a:
        for number, text in enumerate(OLD):
            await (await a.elected()).put(str(number), text)
    return settings


@pytest.mark.parametrize("release", EARLIER_RELEASES)
async def test_what_a_release_stored_opens_whole(release, tmp_path):
    """Some of it is in a snapshot, and the rest in the log, which also deletes a record."""
    packed = (FIXTURES / release / "etcd.msgpack.gz").read_bytes()
    dump = msgspec.msgpack.decode(gzip.decompress(packed))
    with running_etcd(tmp_path) as etcd:
        for key, value in dump["keys"].items():
            etcd.leader().call("kv/put", {"key": key.encode(), "value": value})
        state = entries.load(await download(etcd.settings(prefix="/steppe"), dump["key"]))
    (database := tmp_path / "as-the-release-reads-it.db").write_bytes(dump["database"])
    stored_format, rows = rows_of(database)
    for record in rows["keys"]:  # the move to SQLite wrapped them in another key
        del record["Wrapped"]
    assert {"/steppe/@snapshot", "/steppe/@servers/known/s1"} <= dump["keys"].keys()
    assert_whole(state.tables, rows, stored_format)


def described(peer):
    return [each.description for each in peer.state.namespaces]


async def test_a_follower_reads_the_log_across_a_migration(etcd, settings, monkeypatch):
    with monkeypatch.context() as patch:
        plant_migration(patch)
        async with serving(settings, "a") as a, joining(settings, "idle") as idle:
            behind = Store(idle.journal, time.time_ns, Random(1))
            await (await a.elected()).put("before", "new before")
            await a.store.migrate(NEXT_FORMAT)
            await a.put("after", "new after")
            await idle.journal.feed(behind)
            async with serving(settings, "late") as late:
                assert described(a) == described(late) == [*NEW, "new before", "new after"]
                assert list(behind.state.namespaces) == list(a.state.namespaces)
                assert {behind.state.format, late.state.format} == {NEXT_FORMAT}

    with pytest.raises(NewerFormat):
        await download(settings, etcd.key)
    copy = etcd.settings(prefix=f"{settings.prefix}/format-{FORMAT}")
    async with serving(copy, "a") as back:
        await (await back.elected()).put("again", "again")
        assert described(back) == [*OLD, "before", "again"]


async def test_a_kill_at_any_point_leaves_the_old_state_or_the_new(settings, monkeypatch):
    """Looks at what etcd holds after each request that changes it."""
    plant_migration(monkeypatch)
    change, seen = EtcdKeys.change, []

    async def change_and_look(keys, *arguments):
        revision = await change(keys, *arguments)
        reader = await a.cluster.journal.read()
        seen.append((reader.format, descriptions(await reader.as_stored())))
        return revision

    async with serving(settings, "a") as a:
        await a.elected()
        with monkeypatch.context() as patch:
            patch.setattr(EtcdKeys, "change", change_and_look)
            await a.store.migrate(NEXT_FORMAT)
    assert seen == [(FORMAT, OLD)] * (len(seen) - 1) + [(NEXT_FORMAT, NEW)] and len(seen) > 5


async def test_a_deposed_leader_leaves_the_copy_alone(etcd, settings, monkeypatch):
    plant_migration(monkeypatch)
    async with serving(settings, "a") as a:
        journal = (await a.elected()).cluster.journal
        await journal.keep_copy()
        term, kept = journal.term, etcd.contents(f"{settings.prefix}/format-")
        await a.cluster.resign()
        await until(lambda: not a.cluster.is_leader)
        journal.term = term
        with pytest.raises(NotLeader):
            await journal.keep_copy()
        assert etcd.contents(f"{settings.prefix}/format-") == kept != {}


async def test_a_server_does_not_join_one_that_is_two_releases_away(etcd, settings):
    later = Release(version="7.1.0", oldest_peer="7.0.0")
    member = ServerMember(
        name="b", rpc_address="b:1", http_address="", version="7.1.0", release=later
    )
    async with asyncio.timeout(30), joined(settings, etcd.key, member):
        with pytest.raises(UnusableJournal, match=r"join server b: .* to 7.0.0, then 7.1.0"):
            async with joining(settings, "a"):
                pass
