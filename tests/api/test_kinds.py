"""The table of stored kinds drives events and search, for every row alike."""

import json

import pytest

from steppe.auth.permissions import EVERYTHING, NOTHING
from steppe.server.kinds.catalog import BY_SEARCH_CONTEXT, BY_TOPIC, KINDS
from steppe.state.tables import State
from tests.api.inside import inside


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.topic or kind.search_context)
def test_a_row_names_a_table_and_is_closed_to_a_caller_without_rights(kind):
    state = State()
    assert kind.table in state.tables
    assert not kind.read.allows_some(NOTHING, state, "default")


def test_no_row_hides_another():
    with_events = [kind for kind in KINDS if kind.topic]
    assert len(with_events) == len(BY_TOPIC) == len({kind.table for kind in with_events})
    assert len([kind for kind in KINDS if kind.search_context]) == len(BY_SEARCH_CONTEXT)


@inside()
async def test_one_row_gives_a_kind_its_events_and_both_searches(agent):
    async def search(path, **body):
        answer = await agent.http.put(f"/v1/{path}", json=body | {"Context": "all"})
        return (await answer.json())["Matches"]["node_pools"]

    assert all(kind.read.allows_some(EVERYTHING, agent.state, "default") for kind in KINDS)
    async with agent.http.get("/v1/event/stream?topic=NodePool:big-gpu") as stream:
        for name in ("other", "big-gpu"):
            await agent.http.put(f"/v1/node/pool/{name}", json={})
        assert await search("search", Prefix="big") == ["big-gpu"]
        assert await search("search/fuzzy", Text="GPU") == [{"ID": "big-gpu", "Scope": None}]
        await agent.http.delete("/v1/node/pool/big-gpu")
        events = []
        while len(events) < 2:
            events += json.loads(await stream.content.readline()).get("Events", [])
    assert [(each["Type"], each["Key"]) for each in events] == [
        ("NodePoolUpserted", "big-gpu"),
        ("NodePoolDeleted", "big-gpu"),
    ]
