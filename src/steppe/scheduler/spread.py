"""Scores nodes by a group's `spread` blocks.

The score of an attribute value depends only on how many allocations have that value, and falls with
each one. `Ranking` relies on this to re-examine only the best few values.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from steppe.model.node import Node
from steppe.model.placement import Spread
from steppe.scheduler.constraints import reader
from steppe.scheduler.pacing import RULE_COST, YieldPacer
from steppe.scheduler.tally import tally
from steppe.state.tables import State

SpreadValues: TypeAlias = tuple[str, ...]  # one for each block; empty where the node has none

_OTHERS = "*"
_STEP = 2.0  # per allocation in an even spread; outweighs binpack and anti-affinity


class _Block:
    """One `spread` block, and how many allocations have each value of its attribute."""

    def __init__(self, spread: Spread, share: float, count: int, nodes: Iterable[Node]) -> None:
        self.attribute, self._read = spread.attribute, reader(spread.attribute)
        self._share, self._count = share, count
        self._fair = count / max(len({self._read(node) for node in nodes}), 1)
        self._targets = {each.value: each.percent * count / 100 for each in spread.spread_target}
        if self._targets:
            self._targets.setdefault(_OTHERS, count - sum(self._targets.values()))
        self.used: dict[str, int] = defaultdict(int)

    def value(self, node: Node) -> str:
        return self.counted_as(self._read(node) or "")

    def counted_as(self, value: str) -> str:
        return _OTHERS if value and self._targets and value not in self._targets else value

    def score(self, value: str) -> float:
        used = self.used[value]
        if not value:
            return -self._share * _STEP * (self._count + 1)
        if not self._targets:
            return self._share * _STEP * (self._fair - used)
        if used < (target := self._targets[value]):
            return self._share * (target - used) / target
        return -self._share * (_STEP + (used - target) / max(target, 1))


class Spreads:
    """All the `spread` blocks of a group and its job."""

    def __init__(
        self, spreads: Sequence[Spread], count: int, nodes: Iterable[Node], pacer: YieldPacer
    ) -> None:
        """`nodes` is a sample that must include every value of the spread attributes."""
        samples = list(nodes) if spreads else []
        total = sum(each.weight for each in spreads) or 1
        self._blocks = [_Block(each, each.weight / total, count, samples) for each in spreads]
        self._values: dict[str, SpreadValues] = {}  # by node
        self._pacer, self._cost = pacer, RULE_COST * len(spreads)
        pacer.charge(self._cost * len(samples))

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def values(self, node: Node) -> SpreadValues:
        if not self._blocks:
            return ()
        if not (values := self._values.get(node.id)):
            values = self._values[node.id] = tuple([each.value(node) for each in self._blocks])
        return values

    def add(self, node: Node, times: int = 1) -> None:
        for number, value in enumerate(self.values(node)):
            self._blocks[number].used[value] += times

    def add_all(self, state: State, copies: Mapping[str, int]) -> None:
        for block in self._blocks if copies else ():
            for value, count in tally(state, block.attribute, copies).items():
                block.used[block.counted_as(value or "")] += count

    def score(self, values: SpreadValues) -> float:
        if not values:
            return 0.0
        self._pacer.charge(self._cost)
        return sum(map(_Block.score, self._blocks, values))
