"""Counts a group's copies by an attribute of their nodes, quickly, for each step of a rollout."""

from collections import Counter
from collections.abc import Mapping
from itertools import filterfalse
from weakref import WeakKeyDictionary

from steppe.scheduler.constraints import reader
from steppe.state.tables import State

_MOST_ATTRIBUTES = 32  # cached, for each state

# By attribute: the revision at which the nodes' values were read, and those values.
_cached: WeakKeyDictionary[State, dict[str, tuple[int, dict[str, str | None]]]]
_cached = WeakKeyDictionary()


def tally(state: State, attribute: str, copies: Mapping[str, int]) -> Counter[str | None]:
    """`copies` is by node. Those on a node that is gone, or lacks the attribute, count as None."""
    totals: Counter[str | None] = Counter()
    values = _values(state, attribute, copies)
    pairs = Counter(zip(map(values.get, copies), copies.values(), strict=True))
    for (value, each), nodes in pairs.items():
        totals[value] += each * nodes
    return totals


def _values(state: State, attribute: str, wanted: Mapping[str, int]) -> dict[str, str | None]:
    of_state = _cached.setdefault(state, {})
    revision, values = of_state.pop(attribute, (0, {}))
    if state.usage.node_record_changed_since(revision):
        revision, values = state.usage.revision, {}
    read = reader(attribute)
    for node in filter(None, map(state.nodes.get, filterfalse(values.__contains__, wanted))):
        values[node.id] = read(node)
    of_state[attribute] = revision, values
    if len(of_state) > _MOST_ATTRIBUTES:
        del of_state[next(iter(of_state))]
    return values
