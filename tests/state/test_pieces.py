"""Compressed pieces hold what a dictionary would, however often they are compacted."""

from random import Random

import pytest

from steppe.state.etcd import pieces
from steppe.state.journal import JournalEntry
from steppe.state.steps import run_cooperatively


def batch(rng):
    return [
        JournalEntry(
            rng.choice("ab"), str(rng.randrange(900)), rng.choice([None, b"", rng.randbytes(9)])
        )
        for _ in range(rng.choice([0, 1, 30, 1700]))
    ]


@pytest.mark.parametrize("seed", range(3))
async def test_the_last_value_of_each_record_survives(seed):
    rng, packed, records = Random(seed), [], {}
    for _ in range(20):
        entries = batch(rng)
        assert await run_cooperatively(pieces.unpack(pieces.pack(entries))) == entries
        packed += pieces.pack(entries)
        records |= {entry[:2]: entry for entry in entries}
        living = sorted(each for each in records.values() if each.value is not None)
        assert sorted(await run_cooperatively(pieces.newest(packed))) == living
        if rng.random() < 0.3:
            packed = await run_cooperatively(pieces.compact(packed))
            assert sorted(await run_cooperatively(pieces.unpack(packed))) == living
