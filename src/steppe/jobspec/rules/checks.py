"""The small checks that rules are made of. A rule yields one sentence for each problem."""

import posixpath
import re
import signal
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeAlias

from steppe.hcl.errors import quoted
from steppe.jobspec.limits import StricterError
from steppe.model.time import Duration, format_duration

Problems: TypeAlias = Iterator[str]

_BOUNDS = {0: "zero or more", 1: "more than zero"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class StricterProblem(str):
    """A problem that only Steppe reports: Nomad would store the job."""

    __slots__ = ()


def within(kind: str, name: str | None, problems: Iterable[str]) -> Problems:
    """Prefixes each problem with its place, such as `task "web": `."""
    for problem in problems:
        place = kind if name is None else f"{kind} {quoted(name)}"
        yield type(problem)(f"{place}: {problem}")


def required(**fields: object) -> Problems:
    return (f"{name} is required" for name, value in fields.items() if not value)


def one_of(name: str, value: str, *choices: str) -> Problems:
    """A choice of "" means that the field may be left out."""
    if value not in choices:
        *others, last = (f'"{each}"' for each in choices if each)
        listed = f"{', '.join(others)} or {last}" if others else last
        yield f"{name} must be {listed}, not {quoted(value)}"


def at_least(least: int, **fields: int | None) -> Problems:
    for name, value in fields.items():
        if value is not None and value < least:
            yield f"{name} must be at least {least}, not {value}"


def between(least: int, most: int, **fields: int) -> Problems:
    for name, value in fields.items():
        if not least <= value <= most:
            yield f"{name} must be from {least} to {most}, not {value}"


def duration_at_least(least: Duration, **fields: Duration | None) -> Problems:
    for name, value in fields.items():
        if value is not None and value < least:
            bound = _BOUNDS.get(least) or f"at least {format_duration(least)}"
            yield f"{name} must be {bound}, not {format_duration(value)}"


def unique(kind: str, names: Iterable[str]) -> Problems:
    if len(listed := list(names)) > 1:
        for name, count in Counter(listed).items():
            if count > 1:
                yield f"{kind} {quoted(name)} is defined {count} times"


def declared(kind: str, name: str, known: Collection[str], remedy: str) -> Problems:
    if name not in known:
        yield f"{kind} {quoted(name)} is not declared: {remedy}"


def parses(kind: str, text: str, read: Callable[[str], object]) -> Problems:
    try:
        read(text)
    except ValueError as error:
        problem = f"{kind} {quoted(text)} is not valid: {error}"
        yield StricterProblem(problem) if isinstance(error, StricterError) else problem


def plain_name(kind: str, name: str) -> Problems:
    if not name:
        yield f"{kind} is required"
    elif _CONTROL.search(name):
        yield f"{kind} must not hold control characters"


def known_signal(name: str, value: str) -> Problems:
    if value and value.upper() not in signal.Signals.__members__:
        yield StricterProblem(f'{name} must name a signal, such as "SIGINT", not {quoted(value)}')


def stays_inside(name: str, path: str, *, depth: int = 1) -> Problems:
    """`path` starts `depth` levels below the allocation's directory, even if it is absolute."""
    reached = posixpath.normpath("below/" * depth + path)
    if "\0" in path:
        yield f"{name} must not hold a null character"
    elif reached.partition("/")[0] == "..":
        yield f"{name} {quoted(path)} leads out of the allocation's directory"
