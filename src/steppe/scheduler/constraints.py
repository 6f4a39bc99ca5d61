"""Evaluates constraints and affinities against a node's properties."""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeAlias

from steppe.base.caches import sized_cache
from steppe.jobspec.limits import MAX_PATTERN_MEMORY
from steppe.jobspec.versions import version_matches
from steppe.model.job import Job, TaskGroup
from steppe.model.node import Node
from steppe.model.patterns import BadPattern, compile_pattern
from steppe.model.placement import Affinity, Constraint

Reader: TypeAlias = Callable[[Node], str | None]  # None: the node has no such property

NODE_ID = "${node.unique.id}"
DISTINCT = ("distinct_hosts", "distinct_property")

_LONGEST_CACHED = 256
_FIELDS = {
    "node.unique.id": "id",
    "node.unique.name": "name",
    "node.datacenter": "datacenter",
    "node.class": "node_class",
    "node.pool": "node_pool",
}


def reader(target: str) -> Reader:
    """A function that reads a target such as `${meta.rack}` from a node. Other text is literal."""
    return _cached_reader(target) if len(target) <= _LONGEST_CACHED else _reader(target)


def _reader(target: str) -> Reader:
    if not (target.startswith("${") and target.endswith("}")):
        return lambda _: target
    name = target[2:-1]
    if name in _FIELDS:
        return operator.attrgetter(_FIELDS[name])
    table, _, key = name.partition(".")
    if table == "attr":
        return lambda node: node.attributes.get(key)
    if table == "meta":
        return lambda node: node.meta.get(key)
    return lambda _: None


_cached_reader = lru_cache(1024)(_reader)


def group_constraints(group: TaskGroup) -> list[Constraint]:
    return [*group.constraints, *(each for task in group.tasks for each in task.constraints)]


def affinities(job: Job, group: TaskGroup) -> list[Affinity]:
    of_tasks = (each for task in group.tasks for each in task.affinities)
    return [*job.affinities, *group.affinities, *of_tasks]


def meets(node: Node, rule: Constraint | Affinity) -> bool:
    return compare(reader(rule.l_target)(node), rule.operand, reader(rule.r_target)(node))


def compare(left: str | None, operand: str, right: str | None) -> bool:
    match operand:
        case "is_set":
            return left is not None
        case "is_not_set":
            return left is None
        case "!=" | "not":
            return left != right
        case "=" | "==" | "is":
            return left is not None and left == right
    return left is not None and right is not None and _holds((left, operand, right))


# A large cluster has few distinct values.
@sized_cache(4 * 2**20, lambda comparison: sum(map(len, comparison)))
def _holds(comparison: tuple[str, str, str]) -> bool:
    left, operand, right = comparison
    return _COMPARISONS[operand](left, right)


def _ordered(order: Callable[[Any, Any], bool], left: str, right: str) -> bool:
    """Compare as numbers if both are numbers, and otherwise as text."""
    for number in (int, float):
        try:
            return order(number(left), number(right))
        except ValueError:
            continue
    return order(left, right)


def _matches(text: str, pattern: str) -> bool:
    try:
        return compile_pattern(pattern, MAX_PATTERN_MEMORY).search(text) is not None
    except BadPattern:  # it came from a node's property, so registration could not check it
        return False


def _items(text: str) -> set[str]:
    return {item.strip() for item in text.split(",")}


def _contains_all(have: str, want: str) -> bool:
    return _items(have) >= _items(want)


_COMPARISONS: dict[str, Callable[[str, str], bool]] = {
    "<": partial(_ordered, operator.lt),
    "<=": partial(_ordered, operator.le),
    ">": partial(_ordered, operator.gt),
    ">=": partial(_ordered, operator.ge),
    "regexp": _matches,
    "version": partial(version_matches, semver=False),
    "semver": partial(version_matches, semver=True),
    "set_contains": _contains_all,
    "set_contains_all": _contains_all,
    "set_contains_any": lambda have, want: not _items(have).isdisjoint(_items(want)),
}
