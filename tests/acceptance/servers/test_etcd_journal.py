"""The log in a real etcd: what it keeps, who may write it, and how large it grows."""

import asyncio
import contextlib
import json
import os
import signal
from unittest import mock

import pytest
from msgspec.structs import replace

from steppe.model.errors import Conflict, NotFound, Unavailable
from steppe.state.etcd import layout, lease, upkeep
from steppe.state.etcd.gateway import EtcdGateway
from steppe.state.etcd.sealing import Sealer
from steppe.state.journal import NotLeader, UnusableJournal
from tests.acceptance.etcd_members import running_etcd
from tests.acceptance.etcd_servers import Peer, joining, leading_elsewhere, running, serving, until
from tests.state.journals import JournalTests, contents, noise
from tests.state.stores import reported_faults


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with running_etcd(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd


@pytest.fixture
def settings(etcd):
    return etcd.settings(prefix=f"/{os.urandom(4).hex()}")


def short_lease(settings):
    return replace(settings, lease_ttl="2s")


def stored(etcd, settings, name=""):
    return etcd.contents(f"{settings.prefix}/@{name}")


class TestOnEtcd(JournalTests):
    @pytest.fixture
    def opened(self, settings):
        @contextlib.asynccontextmanager
        async def opened():
            async with serving(settings, "a") as peer:
                yield (await peer.elected()).store

        return opened


async def test_a_follower_keeps_up_and_takes_over_when_the_leader_resigns(settings):
    async with serving(settings, "a") as a:
        await a.elected()
        async with serving(settings, "b") as b:
            for number in range(20):
                await a.put(str(number))
                await b.cluster.confirm()
                assert str(number) in b.names
            assert [each.index for each in b.commits] == list(range(1, 21))
            with pytest.raises(NotLeader, match="a is"):
                await b.put("refused")

            await a.cluster.resign()
            assert (await (await b.elected()).put("later")).create_index == 21
            await a.cluster.confirm()
            assert contents(a.state) == contents(b.state)
            assert (a.terms, b.terms, a.cluster.is_leader) == (1, 1, False)


async def test_membership_shows_who_is_alive(settings):
    def roll():
        return {each.name: each.is_alive for each in b.cluster.members}

    async with contextlib.AsyncExitStack() as first:
        await (await first.enter_async_context(serving(settings, "a"))).elected()
        async with serving(settings, "b") as b:
            assert (roll(), b.cluster.leader.name) == ({"a": True, "b": True}, "a")
            with pytest.raises(Conflict, match="alive"):
                await b.cluster.forget("a")
            await first.aclose()
            await b.elected()
            assert roll() == {"a": False, "b": True}
            await b.cluster.forget("a")
            await until(lambda: roll() == {"b": True})
            with pytest.raises(NotFound):
                await b.cluster.forget("a")


async def test_a_name_is_refused_at_another_address_and_taken_back_at_its_own(settings):
    async with joining(settings, "a", "here:1"):
        with pytest.raises(UnusableJournal, match='here:1 is also named "a"'):
            async with joining(short_lease(settings), "a", "there:1"):
                pass
        async with joining(settings, "a", "here:1") as restarted:
            assert [each.is_alive for each in restarted.members] == [True]


@pytest.mark.parametrize("verb", ["put", "delete"])  # the second finds nothing to write
async def test_a_frozen_leader_cannot_answer_once_it_is_replaced(settings, verb):
    async with leading_elsewhere(short_lease(settings)) as old, serving(settings, "b") as new:
        old.send(f"freeze-and-{verb} contested")
        await (await new.elected()).put("contested", "by the new leader")
        old.process.send_signal(signal.SIGCONT)
        assert await old.answer() == "NotLeader"
        await new.cluster.resign()
        assert await old.answer() == "leading"
        old.send("put warm")
        assert await old.answer() == "done"
        await new.cluster.confirm()
        found = [(each.description, each.modify_index) for each in new.state.namespaces]
        assert found == [("by the new leader", 1), ("", 2)]


async def test_the_fence_holds_before_the_new_leader_has_written(etcd, settings):
    async with leading_elsewhere(short_lease(settings)) as old, serving(settings, "b") as new:
        old.send("freeze-and-put late")
        await new.elected()
        old.process.send_signal(signal.SIGCONT)
        assert await old.answer() in ("NotLeader", "OutcomeUnknown")
        assert not stored(etcd, settings, "log/")


async def test_20000_allocations_are_absent_if_the_writer_dies_midway_and_else_whole(
    etcd, settings
):
    async with leading_elsewhere(short_lease(settings)) as old, serving(settings, "b") as new:
        old.send("place-and-die 20000")
        assert await old.process.wait() == -signal.SIGKILL
        assert len(stored(etcd, settings, "log-chunks/")) == 3
        await new.elected()
        assert (len(new.state.allocations), new.state.index) == (0, 0)
        await new.put("next")
        assert not stored(etcd, settings, "log-chunks/")
    async with leading_elsewhere(settings) as old, serving(settings, "b") as new:
        old.send("place 20000")
        assert await old.answer() == "done"
        old.process.kill()
        await new.cluster.confirm()
        assert [len(each.of(new.state.allocations)) for each in new.commits] == [20_000]


async def test_size_levels_off_and_a_follower_catches_up_after_compaction(tmp_path, monkeypatch):
    def is_tidy():
        """Judged by the snapshot: after a late one the log stays long until more is written."""
        found = etcd.contents("/steppe/@snapshot").get("/steppe/@snapshot")
        last = layout.parse_manifest(found, layout.SNAPSHOT).position.sequence if found else 0
        return a.cluster.journal.position.sequence - last < 10

    monkeypatch.setattr(upkeep, "LEAST_LOG_BYTES", 100_000)
    monkeypatch.setattr(upkeep, "_CHECK_SECONDS", 0.01)
    with running_etcd(tmp_path) as etcd:
        async with serving(etcd.settings(), "a") as a:
            await (await a.elected()).put("gone")
            async with joining(etcd.settings(), "b") as cluster:
                behind = Peer(cluster)
                await a.store.transact(lambda tx: tx.delete(tx.state.namespaces, "gone"))
                for number in range(300):  # 6 MB, inline and in chunks
                    await a.put(str(number % 4), noise((2000, 40_000)[number % 2] + number))
                    if number % 10 == 9:  # on a busy machine, compaction may need a moment
                        await until(is_tidy)
                        assert len(etcd.contents("/steppe/@log/")) < 20
                assert int(etcd.members[0].call("maintenance/status")["dbSize"]) < 3_000_000
                async with running(behind):
                    await cluster.confirm()
                assert contents(behind.state) == contents(a.state)
                assert (len(behind.commits), a.terms) == (1, 1)
        async with joining(etcd.settings(), "c") as cluster:
            assert contents(Peer(cluster).state) == contents(a.state)


async def test_faults_in_compaction_and_in_renewing_the_lease_end_no_term(settings, monkeypatch):
    call, renewals = EtcdGateway.call, []

    async def faulty_call(self, path, *rest, **options):
        if path == "lease/keepalive":
            renewals.append(path)
            assert len(renewals) > 1, "the first one fails"
        return await call(self, path, *rest, **options)

    monkeypatch.setattr(EtcdGateway, "call", faulty_call)
    monkeypatch.setattr(lease, "_RENEWALS", settings.lease_seconds * 10)
    monkeypatch.setattr(upkeep, "_snapshot_if_due", mock.Mock(side_effect=RuntimeError))
    with reported_faults() as faults:
        async with serving(settings, "a") as a:
            await until(lambda: faults.count("etcd compaction") > 1 and len(renewals) > 1)
            await a.put("after")
            assert (a.terms, faults.count("etcd lease")) == (1, 1)


async def test_etcd_holds_nothing_in_the_clear_and_another_key_changes_nothing(
    etcd, settings, tmp_path
):
    secret = os.urandom(12).hex()
    async with serving(settings, "a") as a:
        await (await a.elected()).put("small", secret)
    before = stored(etcd, settings)
    assert not any(secret.encode() in value or b"namespaces" in value for value in before.values())
    (other := tmp_path / "other.key").write_text("A" * 43 + "=")
    with pytest.raises(UnusableJournal, match="key_file does not hold the key"):
        async with joining(etcd.settings(prefix=settings.prefix, key_file=str(other)), "b"):
            pass
    assert stored(etcd, settings) == before
    sealed = Sealer(etcd.key).seal(b"text", "place")
    for key, subject in ((bytes(32), "place"), (etcd.key, "another place")):
        with pytest.raises(UnusableJournal):
            Sealer(key).open(sealed, subject)


SPOILED = {  # name: the new value, words of the message
    "head": (lambda old: json.dumps(json.loads(old) | {"layout": 99}).encode(), "newer version"),
    "log/": (lambda old: old[:-40], "log/0+1 in etcd is damaged"),
    "log-chunks/": (lambda old: old[::-1], "a chunk of log/0+1 in etcd is damaged"),
}


@pytest.mark.parametrize("name", SPOILED)
async def test_what_cannot_be_read_is_named_at_start(etcd, settings, name):
    spoil, words = SPOILED[name]
    async with serving(settings, "a") as a:
        await (await a.elected()).put("large", noise(100_000))
    ((key, value),) = stored(etcd, settings, name).items()
    etcd.members[0].call("kv/put", {"key": key.encode(), "value": spoil(value)})
    with pytest.raises(UnusableJournal, match=words):
        async with joining(settings, "a"):
            pass


async def test_a_server_stops_if_etcd_goes_back_in_time(etcd, settings):
    with pytest.RaisesGroup(
        pytest.RaisesExc(UnusableJournal, match="start the server again"), flatten_subgroups=True
    ):
        async with serving(settings, "a") as a:
            await (await a.elected()).put("kept")
            ((key, earlier),) = stored(etcd, settings, "head").items()
            await a.put("lost")
            etcd.members[0].call("kv/put", {"key": key.encode(), "value": earlier})
            with pytest.raises(Unavailable):
                await a.put("refused")
            await asyncio.wait(a.tasks, timeout=30, return_when=asyncio.FIRST_COMPLETED)
