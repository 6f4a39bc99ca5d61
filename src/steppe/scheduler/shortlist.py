"""The nodes that suit a kind of group, remembered from one evaluation to the next.

Only the nodes that have changed are judged again. Nodes that would score alike are kept together,
so that a placement in a large cluster scores a few sets of peers and not every node.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from steppe.model.metrics import AllocMetric
from steppe.model.node import Node
from steppe.state.counts import shift
from steppe.state.tables import State

_KEPT = 32  # kinds of group
_NODES_PER_STEP = 2000

Likeness: TypeAlias = tuple[int, int, Hashable]  # spare CPU, spare memory, and all else


class Verdict(NamedTuple):
    """On a node of the job's pool that takes work."""

    datacenter: str | None  # None if it is not among the job's
    refusals: tuple[str, ...] = ()
    node_class: str = ""


class Shortlist:
    def __init__(
        self, judge: Callable[[Node], Verdict | None], traits: Callable[[Node], Hashable]
    ) -> None:
        """Nodes with equal `traits` and equal usage have equal scores."""
        self._judge, self._traits = judge, traits
        self._revision = 0
        self._unseen: dict[str, None] = {}
        self._judged: dict[str, tuple[Node, Verdict | None]] = {}
        self._verdicts: dict[Verdict, int] = {}
        self._feasible: dict[str, Node] = {}
        self._lent: dict[str, Node] | None = None  # a copy of that, which never changes
        self._capacities: dict[str, Likeness] = {}  # the likeness of each, were it idle
        self._likenesses: dict[str, Likeness] = {}
        self.peers: dict[Likeness, list[str]] = {}  # the feasible nodes' IDs, sorted

    def catch_up(self, state: State) -> Iterator[None]:
        """Whoever comes next carries on, if the caller gives up at a yield."""
        while True:
            changed, self._revision = state.usage.changed_since(self._revision)
            if changed is None:
                changed = [*self._judged, *(node.id for node in state.nodes)]
            self._unseen.update(dict.fromkeys(changed))
            for node_id in list(islice(self._unseen, _NODES_PER_STEP)):
                self._review(state, node_id)
                del self._unseen[node_id]
            if not self._unseen:
                return
            yield

    @property
    def nodes(self) -> dict[str, Node]:
        if self._lent is None:
            self._lent = self._feasible.copy()
        return self._lent

    def metric(self, node_pool: str, blockers: list[str]) -> AllocMetric:
        available: dict[str, int] = {}
        classes: dict[str, int] = {}
        reasons = dict.fromkeys(blockers, 0)
        for (datacenter, refusals, node_class), count in self._verdicts.items():
            if datacenter is not None:
                shift(available, datacenter, count)
            for refusal in refusals:
                shift(reasons, refusal, count)
            if node_class:
                shift(classes, node_class, count)
        return AllocMetric(
            node_pool=node_pool,
            nodes_in_pool=sum(self._verdicts.values()),
            nodes_available=available,
            nodes_evaluated=sum(available.values()),
            nodes_filtered=sum(available.values()) - len(self._feasible),
            class_filtered=classes,
            constraint_filtered=reasons,
        )

    def _review(self, state: State, node_id: str) -> None:
        node, judged = state.nodes.get(node_id), self._judged.get(node_id)
        if not judged or judged[0] is not node:
            self._forget(node_id)
            if node:
                self._learn(node)
        if likeness := self._likenesses.pop(node_id, None):
            peers = self.peers[likeness]
            del peers[bisect_left(peers, node_id)]
            if not peers:
                del self.peers[likeness]
        if capacity := self._capacities.get(node_id):
            (cpu, memory_mb, traits), usage = capacity, state.usage[node_id]
            likeness = cpu - usage.cpu, memory_mb - usage.memory_mb, traits
            self._likenesses[node_id] = likeness
            insort(self.peers.setdefault(likeness, []), node_id)

    def _forget(self, node_id: str) -> None:
        _, verdict = self._judged.pop(node_id, (None, None))
        if verdict:
            shift(self._verdicts, verdict, -1)
        if self._feasible.pop(node_id, None):
            del self._capacities[node_id]
            self._lent = None

    def _learn(self, node: Node) -> None:
        self._judged[node.id] = node, (verdict := self._judge(node))
        if not verdict:
            return
        shift(self._verdicts, verdict, 1)
        if verdict.datacenter is not None and not verdict.refusals:
            cpu, memory_mb = node.usable_cpu, node.usable_memory_mb
            self._capacities[node.id] = cpu, memory_mb, (cpu, memory_mb, self._traits(node))
            self._feasible[node.id], self._lent = node, None


_remembered: WeakKeyDictionary[State, dict[bytes, Shortlist]] = WeakKeyDictionary()


def recall(state: State, kind: bytes, make: Callable[[], Shortlist]) -> Shortlist:
    """The least recently used is forgotten. That costs time, and changes no decision."""
    known = _remembered.setdefault(state, {})
    known[kind] = known.pop(kind) if kind in known else make()
    if len(known) > _KEPT:
        del known[next(iter(known))]
    return known[kind]
