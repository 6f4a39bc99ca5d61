"""What an expression may see, and how much work it may do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from steppe.hcl.errors import BadValue
from steppe.hcl.limits import CHARACTERS_PER_UNIT, LONG_NUMBER_COST, MAX_NESTING, MAX_WORK
from steppe.hcl.values import Value
from steppe.model.errors import Fault


class Budget:
    """Once overdrawn it refuses every charge, so `try` and `can` cannot hide a limit."""

    def __init__(self) -> None:
        self.depth = 0  # of the expressions now being evaluated
        self._left = MAX_WORK
        self._refusal = (
            f"evaluating this file passes the limit of {MAX_WORK:,} units of work: "
            "its loops run too long or its values grow too large"
        )

    def spend(self, units: int) -> None:
        self._left -= units
        if self._left < 0:
            raise BadValue(self._refusal, Fault.STRICTER)

    def spend_on_text(self, length: int) -> None:
        self.spend(length // CHARACTERS_PER_UNIT)

    def spend_on(self, value: Value, times: int = 1) -> Value:
        """Charges for a value as if nothing in it were shared, which is what a reader meets."""
        level = [value]
        for _ in range(MAX_NESTING + 2):
            level = self._spend_on_level(level, times)
            if not level:
                return value
        return self.refuse(f"this value passes the limit of {MAX_NESTING} levels of nesting")

    def _spend_on_level(self, level: list[Value], times: int) -> list[Value]:
        below: list[Value] = []
        units = 0
        for value in level:
            if isinstance(value, str):
                units += len(value) // CHARACTERS_PER_UNIT
            elif isinstance(value, tuple):
                self.spend((len(value) + 3) * times)
                below += value
            elif isinstance(value, dict):
                self.spend((len(value) + 3) * times)
                units += sum(map(len, value)) // CHARACTERS_PER_UNIT
                below += value.values()
            elif value and not (isinstance(value, int) and value.bit_length() <= 64):
                units += LONG_NUMBER_COST
        self.spend(units)
        return below

    def refuse(self, cause: str) -> NoReturn:
        self._left, self._refusal = -1, cause
        raise BadValue(cause, Fault.STRICTER)


@dataclass(frozen=True, slots=True)
class Scope:
    variables: Mapping[str, Value] = field(default_factory=dict)
    base_dir: Path | None = None  # None: functions may not touch the file system
    keep_unknown: bool = False  # an unknown name gives its own source text
    budget: Budget = field(default_factory=Budget)
    parent: "Scope | None" = None

    def child(self, variables: Mapping[str, Value]) -> "Scope":
        return Scope(variables, self.base_dir, self.keep_unknown, self.budget, self)

    def defining(self, name: str) -> "Scope | None":
        """The innermost scope that has this name."""
        scope: Scope | None = self
        while scope and name not in scope.variables:
            scope = scope.parent
        return scope

    def names(self) -> Iterator[str]:
        yield from self.variables
        if self.parent:
            yield from self.parent.names()
