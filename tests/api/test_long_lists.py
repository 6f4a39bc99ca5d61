"""Lists of many blocks: their order, pages and cache stay true while the table changes."""

import asyncio
import json
from random import Random

import pytest
from msgspec.structs import replace

from steppe.api.job_cache import JobJsonCache
from steppe.api.lists import pacing, paging, rows, sorted_table
from steppe.api.reading import listing
from steppe.model.job import Job
from tests.api.inside import allocations, inside, until


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few records take every path that a million would."""
    for module in (sorted_table, listing):
        monkeypatch.setattr(module, "BLOCK_SIZE", 4)
    monkeypatch.setattr(sorted_table, "MIN_BACKLOG", 50)
    monkeypatch.setattr(paging, "_SORTED_AT_ONCE", 16)
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 0.0002)


async def pages(agent, query):
    found, token = [], ""
    while token is not None:
        page, headers = await agent.get(f"allocations?{query}&next_token={token}")
        found += [(each["ID"], each["ClientDescription"]) for each in page]
        token = headers.get("X-Nomad-NextToken")
    return found


@inside()
async def test_every_way_to_list_agrees_with_the_table_as_it_changes(agent, small_blocks):
    rng = Random(1)
    for turn in range(20):
        present = list(agent.state.allocations)
        rng.shuffle(present)
        gone, changed = rng.choice((0, 3, 60)), rng.choice((0, 5))
        new = allocations(rng.choice((1, 9, 40)), rng, namespace=rng.choice(("default", "other")))
        edited = [replace(a, client_description=f"v{turn}") for a in present[gone:][:changed]]
        await agent.write([*new, *edited], present[:gone])

        by_age = sorted(agent.state.allocations, key=lambda each: (each.create_index, each.id))
        by_id = sorted(by_age, key=lambda each: each.id)
        own = [each for each in by_age if each.namespace == "default"]
        for query, expected in {
            "namespace=*": by_age,
            "namespace=*&pretty": by_age,
            "per_page=13": own,
            "namespace=*&per_page=16&reverse=true": by_age[::-1],
            "namespace=*&prefix=a&per_page=2": [a for a in by_id if a.id.startswith("a")],
            'filter=ClientDescription != ""&per_page=5': [a for a in own if a.client_description],
        }.items():
            assert await pages(agent, query) == [(a.id, a.client_description) for a in expected]


@inside()
async def test_a_list_is_of_one_moment_however_slowly_it_is_read(agent):
    stored = await agent.write(allocations(2000, Random(2), client_description="x" * 1000))
    async with agent.http.get("/v1/allocations", read_bufsize=1024) as slow:
        await agent.write(allocations(10, Random(3)), stored[::2])
        assert len((await agent.get("allocations"))[0]) == 1010
        assert [each["ID"] for each in await slow.json()] == sorted(each.id for each in stored)


@inside()
async def test_a_reader_that_leaves_midway_spoils_nothing(agent, small_blocks):
    kept = sorted_table.SortedTable(
        agent.store, agent.state.allocations, paging.BY_ID, agent.context.pacer
    )
    for seed in range(3):
        await agent.write(allocations(45 if seed else 400, Random(seed)))
        reading = asyncio.create_task(kept.snapshot())
        await asyncio.sleep(0)
        reading.cancel()
        found = [each.id for block in await kept.snapshot() for each in block.records]
        assert found == sorted(each.id for each in agent.state.allocations)


@inside()
async def test_kept_rows_follow_the_options_and_the_summaries(agent, small_blocks):
    def put_jobs(tx):
        for n in range(9):
            tx.put(tx.state.jobs, Job(id=f"job{n}", meta={"n": str(n)}, stop=True))

    def touch_summary(tx):
        return tx.put(tx.state.summaries, tx.state.summaries["default", "job5"])

    await agent.store.transact(put_jobs)
    assert "Meta" not in (await agent.get("jobs"))[0][5]
    assert (await agent.get("jobs?meta=true"))[0][5]["Meta"] == {"n": "5"}
    index = (await agent.store.transact(touch_summary)).modify_index
    assert (await agent.get("jobs?meta=true"))[0][5]["JobSummary"]["ModifyIndex"] == index


@inside()
async def test_a_stalled_list_holds_one_block_and_is_then_cut_off(agent, monkeypatch):
    monkeypatch.setattr(rows, "STALL_SECONDS", 0.3)
    monkeypatch.setattr(rows, "CACHE_BYTES", 2**20)
    await agent.write(allocations(5000, Random(4), client_description="x" * 1000))
    reader, _ = await agent.open("allocations")
    await reader.readline()
    await until(lambda: agent.unsent() >= 2**20 or not agent.runner.server.connections)
    assert agent.unsent() == 0
    assert not (await reader.read()).endswith(b"0\r\n\r\n")
    await agent.write(allocations(1, Random(5)))
    monkeypatch.setattr(rows, "STALL_SECONDS", 60)
    await agent.get("allocations")
    assert 0 < sum(len(each.text) for each in agent.context.row_cache._cached.values()) <= 2**20


def test_the_texts_of_jobs_are_bounded_and_never_stale():
    texts = JobJsonCache()
    for version in range(20):
        job = Job(id="web", version=version, meta={"pad": "x" * 2**20})
        assert json.loads(bytes(texts.of(job)))["Version"] == version
        assert texts.of(job) is texts.of(job)
    assert texts._cache.bytes < 3 * 2**20
