"""A subscriber or an index that raises neither kills the writer nor leaves a wrong answer."""

import asyncio
import contextlib
import time
from random import Random
from unittest import mock

import pytest
from msgspec.structs import replace

from steppe.model.allocated import AllocatedResources
from steppe.model.allocation import Allocation
from steppe.model.cluster import Namespace
from steppe.model.node import Node
from steppe.model.variable import SealedVariable
from steppe.state.journal import UnusableJournal
from steppe.state.sqlite import SqliteJournal
from steppe.state.store import Store
from steppe.state.table import BrokenIndex
from steppe.state.tables import State
from tests.state.journals import names, put
from tests.state.stores import reported_faults, running

KEY = "default", "web"


@pytest.fixture
def faults():
    with reported_faults() as reported:
        yield reported


@pytest.fixture
def path(tmp_path):
    return tmp_path / "steppe.db"


def allocation(number, **fields):
    usual = {"name": f"web.g[{number}]", "node_id": "n1", "deployment_id": "d"}
    return Allocation(
        id=f"a{number}", namespace="default", job_id="web", task_group="g", **(usual | fields)
    )


def store_all(*records):
    return lambda tx: [tx.put(tx.state.allocations, each) for each in records]


@pytest.mark.parametrize("how", ["subscribe", "record"])
@pytest.mark.parametrize("resync_error", [None, KeyError])
async def test_a_subscriber_that_raises_is_resynced_and_holds_up_nobody(
    path, faults, how, resync_error
):
    async with running(SqliteJournal(path)) as store:
        heard, resync = [], mock.Mock(side_effect=resync_error)
        getattr(store, how)(mock.Mock(side_effect=RuntimeError), resync=resync)
        getattr(store, how)(lambda commit: heard.append(commit.index))
        await store.transact(put("a"))
        await store.transact(put("b"))
        assert (names(store), heard, resync.call_count) == (["a", "b"], [1, 2], 2)
        assert faults == ["commit subscriber"] * (4 if resync_error else 2)


def answers(state):
    """What the indexes of allocations, nodes and variables say."""
    return (
        sorted(each.id for each in state.allocations_of_job[KEY]),
        state.usage["n1"].copy(),
        state.usage.changed_since(0)[0],
        state.classified_allocs[KEY],
        state.deployment_counts[KEY]["d", "g"],
        state.consumption.charge("q"),
        state.consumption.variable_bytes("q"),
    )


def fill(state, numbers):
    state.namespaces.set("default", Namespace(name="default", quota="q"))
    for number in numbers:
        state.allocations.set(f"a{number}", allocation(number))
        state.nodes.set(f"n{number}", Node(id=f"n{number}", name=f"n{number}"))
        variable = SealedVariable(namespace="default", path=str(number), key_id="", ciphertext=b"x")
        state.variables.set(("default", str(number)), variable)


def raise_once_after_updating(feed):
    update = feed._update

    def faulty(*change):
        feed._update = update
        update(*change)
        raise RuntimeError

    feed._update = faulty


def test_every_index_is_rebuilt_after_an_update_that_raises(faults):
    sound, state = State(), State()
    fill(sound, range(6))
    fill(state, range(3))
    answers(state)
    for table in (state.allocations, state.nodes, state.variables):
        for feed in table.feeds:
            raise_once_after_updating(feed)
    fill(state, range(3, 6))
    assert answers(state) == answers(sound)
    assert faults == ["indexing"] * 7


def test_a_rebuild_of_node_usage_makes_the_scheduler_look_at_every_node(faults):
    state = State()
    fill(state, range(3))
    _, revision = state.usage.changed_since(0)
    raise_once_after_updating(state.usage._of_allocations)
    state.allocations.set("a1", None)
    assert state.usage.changed_since(revision)[0] is None
    assert state.usage["n1"].allocations == 2


@pytest.fixture
def unindexable():
    """An allocation on which the index of node usage always raises."""
    held, peak_cpu = AllocatedResources(), AllocatedResources.peak_cpu
    held = replace(held, shared=replace(held.shared, disk_mb=666))

    def faulty(self):
        assert self != held
        return peak_cpu.__get__(self)

    with mock.patch.object(AllocatedResources, "peak_cpu", property(faulty)):
        yield allocation(9, allocated_resources=held)


async def test_an_unindexable_record_that_is_not_stored_fails_only_its_transaction(
    path, faults, unindexable
):
    def store_and_read(tx):
        store_all(allocation(2), unindexable)(tx)
        with contextlib.suppress(BrokenIndex):
            tx.state.usage["n1"]
        return tx.state.usage["n1"]  # a second read is refused too

    async with running(SqliteJournal(path)) as store:
        await store.transact(store_all(allocation(1)))
        with pytest.raises(BrokenIndex, match="record a9 of allocations"):
            await store.transact(store_and_read)
        await store.transact(store_all(allocation(3)))
        assert store.state.usage["n1"].allocations == 2


@pytest.mark.parametrize("others", [1, 2000], ids=["found by a reader", "found by the writer"])
async def test_an_unindexable_record_that_is_stored_stops_the_server_and_is_named(
    path, faults, unindexable, others
):
    message = r"stored record a9 of allocations cannot be indexed \(AssertionError\)"
    with contextlib.closing(SqliteJournal(path)) as journal:
        store = Store(journal, time.time_ns, Random(1))
        writer = asyncio.create_task(store.run())
        await store.transact(store_all(unindexable, *map(allocation, range(10, 10 + others))))
        if others == 1:
            with pytest.raises(BrokenIndex):
                store.state.usage["n1"]
        with pytest.raises(UnusableJournal, match=message):
            await asyncio.wait_for(writer, 60)
        with pytest.raises(UnusableJournal, match=message):
            Store(journal, time.time_ns, Random(1))
