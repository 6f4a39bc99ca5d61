"""The `version` and `semver` operators of constraints and affinities."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from steppe.jobspec.limits import MAX_VERSION_LENGTH, StricterError

_LABELS = r"[0-9A-Za-z~-]++(?:\.[0-9A-Za-z~-]++)*+"
_VERSION = re.compile(rf"v?([0-9]++(?:\.[0-9]++)*+)(?:(-?)({_LABELS}))?(?:\+{_LABELS})?")
_TERM = re.compile(r"(~>|[<>!]=|[<>=]|)\s*(.*)", re.DOTALL)
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "~>": operator.ge,
}


class _Version(NamedTuple):
    numbers: tuple[int, ...]
    prerelease: str

    def padded(self, length: int) -> tuple[int, ...]:
        return self.numbers + (0,) * (length - len(self.numbers))

    def rank(self, length: int) -> tuple[object, ...]:
        """A sort key. A release follows its pre-releases, whose numeric labels precede words."""
        labels = [(0, int(x)) if x.isdigit() else (1, x) for x in self.prerelease.split(".")]
        return self.padded(length), not self.prerelease, labels


def version_matches(version: str, constraint: str, *, semver: bool) -> bool:
    """Whether the version meets the constraint. False if either cannot be parsed."""
    try:
        actual, terms = _parse(version), parse_constraint(constraint, semver=semver)
    except ValueError:
        return False
    return all(_satisfies(actual, symbol, bound, semver) for symbol, bound in terms)


@lru_cache(maxsize=1024)
def parse_constraint(constraint: str, *, semver: bool) -> tuple[tuple[str, _Version], ...]:
    """Raises ValueError, with the cause."""
    if len(constraint) > MAX_VERSION_LENGTH:
        raise StricterError(f"it passes the limit of {MAX_VERSION_LENGTH} characters")
    terms = []
    for text in constraint.split(","):
        term = _TERM.fullmatch(text.strip())
        assert term
        if semver and term[1] == "~>":
            raise ValueError('semver has no "~>": write a range, such as ">= 1.2, < 2"')
        terms.append((term[1], _parse(term[2])))
    return tuple(terms)


@lru_cache(maxsize=1024)
def _parse(text: str) -> _Version:
    if len(text) > MAX_VERSION_LENGTH or not (found := _VERSION.fullmatch(text)):
        raise ValueError('write comparisons such as ">= 1.2, < 2"')
    return _Version(tuple(map(int, found[1].split("."))), found[3] or "")


def _satisfies(actual: _Version, symbol: str, bound: _Version, semver: bool) -> bool:
    length = max(len(actual.numbers), len(bound.numbers))
    if not _COMPARISONS[symbol](actual.rank(length), bound.rank(length)):
        return False
    if semver or symbol in ("", "=", "!="):
        return True
    # A range admits a pre-release only if it names one of the same version.
    if actual.prerelease and not (
        bound.prerelease and actual.padded(length) == bound.padded(length)
    ):
        return False
    if symbol != "~>":
        return True
    fixed = bound.numbers[:-1]
    same_kind = bool(actual.prerelease) == bool(bound.prerelease)
    return same_kind and actual.padded(length)[: len(fixed)] == fixed
