"""`distinct_hosts` and `distinct_property`: the constraints that depend on the other copies."""

from collections import defaultdict
from typing import NamedTuple, TypeAlias

from steppe.model.job import Job, TaskGroup
from steppe.model.node import Node
from steppe.model.placement import Constraint
from steppe.scheduler.constraints import NODE_ID, group_constraints, reader

Share: TypeAlias = tuple[int, str | None]  # a rule's position, and a node's value for it

_OFF = ("false", "f", "0")


class _Rule(NamedTuple):
    target: str
    limit: int
    whole_job: bool


class Refusal(NamedTuple):
    share: Share  # it holds until a copy gives this up
    reason: str


class Distinct:
    def __init__(self, job: Job, group: TaskGroup) -> None:
        self._group = group.name
        self._rules = [
            *(rule for each in job.constraints if (rule := _rule(each, whole_job=True))),
            *(rule for each in group_constraints(group) if (rule := _rule(each, whole_job=False))),
        ]
        self._used: dict[Share, int] = defaultdict(int)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def shares(self, node: Node) -> list[Share]:
        return [(number, reader(rule.target)(node)) for number, rule in enumerate(self._rules)]

    def add(self, group: str, node: Node, times: int = 1) -> None:
        """Count a copy of one of the job's groups. With `times=-1`, forget it."""
        if not self._rules:
            return
        for rule, share in zip(self._rules, self.shares(node), strict=True):
            if rule.whole_job or group == self._group:
                self._used[share] += times

    def refusal(self, node: Node) -> Refusal | None:
        if not self._rules:
            return None
        for rule, share in zip(self._rules, self.shares(node), strict=True):
            value, used = share[1], self._used[share]
            if value is None:
                return Refusal(share, f'missing property "{rule.target}"')
            if used >= rule.limit and (rule.target, rule.limit) == (NODE_ID, 1):
                return Refusal(share, "distinct_hosts")
            if used >= rule.limit:
                reason = f"distinct_property: {rule.target}={value} used by {used} allocs"
                return Refusal(share, reason)
        return None


def _rule(constraint: Constraint, *, whole_job: bool) -> _Rule | None:
    if constraint.operand == "distinct_property":
        return _Rule(constraint.l_target, int(constraint.r_target or 1), whole_job)
    if constraint.operand == "distinct_hosts" and constraint.r_target.lower() not in _OFF:
        return _Rule(NODE_ID, 1, whole_job)
    return None
