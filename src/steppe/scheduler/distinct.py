"""Enforces `distinct_hosts` and `distinct_property`, which depend on the other allocations."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from steppe.model.job import Job, TaskGroup
from steppe.model.node import Node
from steppe.model.placement import Constraint
from steppe.scheduler.constraints import NODE_ID, group_constraints, reader
from steppe.scheduler.tally import tally
from steppe.state.tables import State

# A rule's index, and the node's value of its property.
UsageKey: TypeAlias = tuple[int, str | None]

_OFF = ("false", "f", "0")


class _Rule(NamedTuple):
    target: str
    limit: int
    whole_job: bool

    @property
    def is_one_per_node(self) -> bool:
        return (self.target, self.limit) == (NODE_ID, 1)


class DistinctViolation(NamedTuple):
    key: UsageKey  # the violation lasts until an allocation with this key stops
    reason: str


class DistinctConstraints:
    """A group's distinct constraints, and how many allocations use each property value."""

    def __init__(self, job: Job, group: TaskGroup) -> None:
        self._group = group.name
        self._rules = [
            *(rule for each in job.constraints if (rule := _rule(each, whole_job=True))),
            *(rule for each in group_constraints(group) if (rule := _rule(each, whole_job=False))),
        ]
        self._used: list[Counter[str | None]] = [Counter() for _ in self._rules]  # by value

    def __bool__(self) -> bool:
        return bool(self._rules)

    def usage_keys(self, node: Node) -> list[UsageKey]:
        return [(number, reader(rule.target)(node)) for number, rule in enumerate(self._rules)]

    def add(self, group: str, node: Node, times: int = 1) -> None:
        """Count an allocation of any of the job's groups. With `times=-1`, uncount it."""
        if not self._rules:
            return
        for rule, used in zip(self._rules, self._used, strict=True):
            if rule.whole_job or group == self._group:
                used[reader(rule.target)(node)] += times

    @property
    def is_one_per_node(self) -> bool:
        return any(rule.is_one_per_node for rule in self._rules)

    def add_all(self, state: State, group: str, copies: Mapping[str, int]) -> None:
        """Like `add`, for a group's copies by node."""
        for rule, used in zip(self._rules, self._used, strict=True):
            if rule.whole_job or group == self._group:
                used.update(copies if rule.target == NODE_ID else tally(state, rule.target, copies))

    def violation(self, node: Node) -> DistinctViolation | None:
        """The constraint that one more allocation on the node would break, if any."""
        if not self._rules:
            return None
        for rule, key in zip(self._rules, self.usage_keys(node), strict=True):
            used = self._used[key[0]][value := key[1]]
            if value is None:
                return DistinctViolation(key, f'missing property "{rule.target}"')
            if used >= rule.limit and rule.is_one_per_node:
                return DistinctViolation(key, "distinct_hosts")
            if used >= rule.limit:
                reason = f"distinct_property: {rule.target}={value} used by {used} allocs"
                return DistinctViolation(key, reason)
        return None


def _rule(constraint: Constraint, *, whole_job: bool) -> _Rule | None:
    if constraint.operand == "distinct_property":
        return _Rule(constraint.l_target, int(constraint.r_target or 1), whole_job)
    if constraint.operand == "distinct_hosts" and constraint.r_target.lower() not in _OFF:
        return _Rule(NODE_ID, 1, whole_job)
    return None
