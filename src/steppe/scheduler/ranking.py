"""A priority queue of nodes whose scores have a part that changes for many nodes at once.

That part is the spread score. Nodes with the same spread values share a heap, ordered by their own
scores. The heaps are ordered by an upper bound, which is made exact when it reaches the top.
"""

from collections import defaultdict
from collections.abc import Callable
from heapq import heappop, heappush, heapreplace
from math import inf

from steppe.scheduler.spread import SpreadValues


class Ranking:
    """Finds the highest-scoring node. Scores are stored negated, since `heapq` is a min-heap."""

    def __init__(self, shared_score: Callable[[SpreadValues], float]) -> None:
        self._shared_score = shared_score
        self._costs: dict[str, float] = {}  # by node; a heap entry that differs is stale
        self._heaps: dict[SpreadValues, list[tuple[float, str]]] = defaultdict(list)
        # By a block's number and a value: the keys of the heaps that have it.
        self._sharing: dict[tuple[int, str], list[SpreadValues]] = defaultdict(list)
        self._bounds: dict[SpreadValues, float] = {}  # an entry of `_order` that differs is stale
        self._order: list[tuple[float, SpreadValues]] = []

    def put(self, node_id: str, values: SpreadValues, own_score: float) -> None:
        self._costs[node_id] = -own_score
        if values not in self._heaps:
            for value in enumerate(values):
                self._sharing[value].append(values)
        heappush(self._heaps[values], (-own_score, node_id))
        if (cost := -own_score - self._shared_score(values)) < self._bounds.get(values, inf):
            self._bounds[values] = cost
            heappush(self._order, (cost, values))

    def drop(self, node_id: str) -> None:
        self._costs.pop(node_id, None)

    def reconsider(self, risen: SpreadValues) -> None:
        """Call this when the spread score of these values has risen. A fall needs no call."""
        for value in enumerate(risen):
            for values in self._sharing[value]:
                self._reopen(values)

    def best(self) -> str | None:
        while self._order:
            bound, values = self._order[0]
            heap = self._heaps[values]
            while heap and self._costs.get(heap[0][1]) != heap[0][0]:
                heappop(heap)
            if self._bounds.get(values) != bound:
                heappop(self._order)
            elif not heap:
                del self._bounds[values]
            elif (cost := heap[0][0] - self._shared_score(values)) != bound:
                self._bounds[values] = cost
                heapreplace(self._order, (cost, values))
            else:
                return heap[0][1]
        return None

    def _reopen(self, values: SpreadValues) -> None:
        if self._bounds.get(values) != -inf:
            self._bounds[values] = -inf
            heappush(self._order, (-inf, values))
