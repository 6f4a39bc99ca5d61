"""The context of an evaluation: the variables in scope, and the limit on work."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from steppe.hcl.errors import BadValue
from steppe.hcl.limits import CHARACTERS_PER_UNIT, LONG_NUMBER_COST, MAX_NESTING, MAX_WORK
from steppe.hcl.values import Value
from steppe.model.errors import InvalidKind


class WorkBudget:
    """Limits the work of evaluating one file.

    Once it is used up, every charge raises, so `try` and `can` cannot hide a limit.
    """

    def __init__(self) -> None:
        self.depth = 0  # of the expressions now being evaluated
        self._left = MAX_WORK
        self._message = (
            f"evaluating this file passes the limit of {MAX_WORK:,} units of work: "
            "its loops run too long or its values grow too large"
        )

    def spend(self, units: int) -> None:
        self._left -= units
        if self._left < 0:
            raise BadValue(self._message, InvalidKind.STRICTER)

    def spend_on_text(self, length: int) -> None:
        self.spend(length // CHARACTERS_PER_UNIT)

    def spend_on(self, value: Value, times: int = 1) -> Value:
        """Charge for a value's size. A shared part counts each time, as it would when printed."""
        level = [value]
        for _ in range(MAX_NESTING + 2):
            level = self._spend_on_level(level, times)
            if not level:
                return value
        return self.exhaust(f"this value passes the limit of {MAX_NESTING} levels of nesting")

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

    def exhaust(self, cause: str) -> NoReturn:
        self._left, self._message = -1, cause
        raise BadValue(cause, InvalidKind.STRICTER)


@dataclass(frozen=True, slots=True)
class Scope:
    """The variables that an expression can read. Child scopes share their parent's budget."""

    variables: Mapping[str, Value] = field(default_factory=dict)
    base_dir: Path | None = None  # None: functions may not touch the file system
    keep_unknown: bool = False  # an unknown name gives its own source text
    budget: WorkBudget = field(default_factory=WorkBudget)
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
