"""Placement rules: constraints, affinities and spreads."""

from steppe.model.record import Record


class Constraint(Record, frozen=True, kw_only=True):
    l_target: str = ""
    r_target: str = ""
    operand: str = ""

    def __str__(self) -> str:
        return f"{self.l_target} {self.operand} {self.r_target}"


class Affinity(Record, frozen=True, kw_only=True):
    l_target: str = ""
    r_target: str = ""
    operand: str = ""
    weight: int = 50


class SpreadTarget(Record, frozen=True, kw_only=True):
    value: str = ""
    percent: int = 0


class Spread(Record, frozen=True, kw_only=True):
    attribute: str = ""
    weight: int = 50
    spread_target: tuple[SpreadTarget, ...] = ()
