"""Caches which nodes are feasible for a group, from one evaluation to the next.

Only nodes that have changed are filtered again. Nodes that would score the same share a bucket, so
that a placement in a large cluster scores a few buckets and not every node.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from steppe.model.metrics import AllocMetric
from steppe.model.node import Node
from steppe.state.counts import add_count
from steppe.state.tables import State

_MAX_CACHES = 32  # caches, for each state
_NODES_PER_STEP = 500
_USUAL_KEY_BYTES = 400  # filtering a node costs about as much more as a group's key is longer

BucketKey: TypeAlias = tuple[int, int, Hashable]  # free CPU, free memory, other traits


class FilterResult(NamedTuple):
    """How a ready, eligible node of the job's pool fared in the feasibility filters."""

    datacenter: str | None  # None if it is not among the job's
    reasons_filtered: tuple[str, ...] = ()
    node_class: str = ""


class FeasibleNodeCache:
    """The feasible nodes for all groups with the same requirements, in buckets of equal score."""

    def __init__(
        self, filter_node: Callable[[Node], FilterResult | None], traits: Callable[[Node], Hashable]
    ) -> None:
        """Nodes with equal `traits` and equal usage have equal scores."""
        self._filter, self._traits = filter_node, traits
        self.nodes_per_step = _NODES_PER_STEP
        self.revision = 0  # of the nodes, as of the last `catch_up`
        self._stale: dict[str, None] = {}
        self._results: dict[str, tuple[Node, FilterResult | None]] = {}
        self._result_counts: dict[FilterResult, int] = {}
        self._feasible: dict[str, Node] = {}
        self._snapshot: dict[str, Node] | None = None  # a copy of `_feasible` that callers may keep
        self._capacities: dict[str, BucketKey] = {}  # each node's key if it ran nothing
        self._bucket_keys: dict[str, BucketKey] = {}
        self.buckets: dict[BucketKey, list[str]] = {}  # the feasible nodes' IDs, sorted

    def catch_up(self, state: State) -> Iterator[None]:
        """Apply the nodes' changes. If the caller stops at a yield, the next call resumes."""
        while True:
            changed, self.revision = state.usage.changed_since(self.revision)
            if changed is None:
                changed = [*self._results, *(node.id for node in state.nodes)]
            self._stale.update(dict.fromkeys(changed))
            for node_id in list(islice(self._stale, self.nodes_per_step)):
                self._refresh_node(state, node_id)
                del self._stale[node_id]
            if not self._stale:
                return
            yield

    @property
    def nodes(self) -> dict[str, Node]:
        """The feasible nodes by ID. Later updates do not change the returned dictionary."""
        if self._snapshot is None:
            self._snapshot = self._feasible.copy()
        return self._snapshot

    def metric(self, node_pool: str, blockers: list[str]) -> AllocMetric:
        available: dict[str, int] = {}
        classes: dict[str, int] = {}
        reasons = dict.fromkeys(blockers, 0)
        for (datacenter, reasons_filtered, node_class), count in self._result_counts.items():
            if datacenter is not None:
                add_count(available, datacenter, count)
            for reason in reasons_filtered:
                add_count(reasons, reason, count)
            if node_class:
                add_count(classes, node_class, count)
        return AllocMetric(
            node_pool=node_pool,
            nodes_in_pool=sum(self._result_counts.values()),
            nodes_available=available,
            nodes_evaluated=sum(available.values()),
            nodes_filtered=sum(available.values()) - len(self._feasible),
            class_filtered=classes,
            constraint_filtered=reasons,
        )

    def _refresh_node(self, state: State, node_id: str) -> None:
        node, cached = state.nodes.get(node_id), self._results.get(node_id)
        if not cached or cached[0] is not node:
            self._remove(node_id)
            if node:
                self._add(node)
        if key := self._bucket_keys.pop(node_id, None):
            bucket = self.buckets[key]
            del bucket[bisect_left(bucket, node_id)]
            if not bucket:
                del self.buckets[key]
        if capacity := self._capacities.get(node_id):
            (cpu, memory_mb, traits), usage = capacity, state.usage[node_id]
            key = cpu - usage.cpu, memory_mb - usage.memory_mb, traits
            self._bucket_keys[node_id] = key
            insort(self.buckets.setdefault(key, []), node_id)

    def _remove(self, node_id: str) -> None:
        _, result = self._results.pop(node_id, (None, None))
        if result:
            add_count(self._result_counts, result, -1)
        if self._feasible.pop(node_id, None):
            del self._capacities[node_id]
            self._snapshot = None

    def _add(self, node: Node) -> None:
        self._results[node.id] = node, (result := self._filter(node))
        if not result:
            return
        add_count(self._result_counts, result, 1)
        if result.datacenter is not None and not result.reasons_filtered:
            cpu, memory_mb = node.usable_cpu, node.usable_memory_mb
            self._capacities[node.id] = cpu, memory_mb, (cpu, memory_mb, self._traits(node))
            self._feasible[node.id], self._snapshot = node, None


_caches: WeakKeyDictionary[State, dict[bytes, FeasibleNodeCache]] = WeakKeyDictionary()


def get_cache(state: State, key: bytes, make: Callable[[], FeasibleNodeCache]) -> FeasibleNodeCache:
    """The cache for this key. Evicts the least recently used, which changes no decision."""
    caches = _caches.setdefault(state, {})
    caches[key] = caches.pop(key) if key in caches else make()
    if len(key) > _USUAL_KEY_BYTES:
        caches[key].nodes_per_step = 1 + _NODES_PER_STEP * _USUAL_KEY_BYTES // len(key)
    if len(caches) > _MAX_CACHES:
        del caches[next(iter(caches))]
    return caches[key]
