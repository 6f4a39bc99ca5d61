"""Matching a method and a path to a route.

aiohttp's own router unescapes a path before matching it, and so cannot tell the job `a/summary`
from the summary of the job `a`.
"""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias
from urllib.parse import unquote

from aiohttp import web

from steppe.api.errors import WrongMethod
from steppe.api.request import ApiRequest
from steppe.model.errors import NotFound

Handler: TypeAlias = Callable[[ApiRequest], Awaitable[web.StreamResponse]]
Guard: TypeAlias = Callable[[ApiRequest], bool]  # whether the caller may use a route
Method: TypeAlias = Literal["GET", "PUT", "DELETE"]  # POST is taken as PUT

PREFIX = "/v1/"
PLACEHOLDER = re.compile(r"\{(\w+)(\*?)\}")


def nobody(_: ApiRequest) -> bool:
    """The default guard, so that a route whose guard was forgotten is closed."""
    return False


@dataclass(frozen=True, slots=True)
class Route:
    """One row of the route table: a method and a path, with its handler and its guard."""

    method: Method
    pattern: str  # after the prefix, or from the root; {name} is one segment, {name*} any number
    handler: Handler
    guard: Guard = nobody
    local: bool = False  # an agent without a server tries it, rather than forwarding at once
    audited: bool = False  # a read that the audit log records, as it does every write
    # Decodes the record that the request would store. A follower uses it to reject a feature
    # that a leader of the older release would silently drop. It may also raise, to reject a
    # parameter that such a leader would ignore.
    record: Callable[[ApiRequest], Awaitable[object]] | None = None


_Path: TypeAlias = tuple[str, dict[str, Route]]


class Router:
    """Finds the most specific route for a request."""

    def __init__(self, routes: Iterable[Route]) -> None:
        by_pattern: dict[str, dict[str, Route]] = defaultdict(dict)
        for route in routes:
            by_pattern[route.pattern][route.method] = route
            if route.method == "PUT":
                by_pattern[route.pattern]["POST"] = route
        # Candidates by first and last segment. None stands for any other last segment.
        self._paths: dict[tuple[str, str | None], list[_Path]] = {_ends(p): [] for p in by_pattern}
        for pattern in sorted(by_pattern, key=_precision, reverse=True):
            path, own = (pattern, by_pattern[pattern]), _ends(pattern)
            alike = [ends for ends in self._paths if ends[0] == own[0]] if own[1] is None else [own]
            for ends in alike:
                self._paths[ends].append(path)

    def resolve(self, method: str, raw_path: str) -> tuple[Route, dict[str, str]]:
        path = raw_path.removeprefix(PREFIX).removesuffix("/")
        first, last = path.partition("/")[0], path.rpartition("/")[2]
        candidates = self._paths.get((first, last)) or self._paths.get((first, None)) or []
        for pattern, methods in candidates:
            if match := _compile(pattern).fullmatch(path):
                if method not in methods:
                    raise WrongMethod(method, sorted(methods))
                values = match.groupdict()
                if "%" in path:
                    values = {name: unquote(text) for name, text in values.items()}
                return methods[method], values
        raise NotFound(f"there is no route {raw_path}")


def _ends(pattern: str) -> tuple[str, str | None]:
    last = pattern.rpartition("/")[2]
    return pattern.partition("/")[0], None if "{" in last else last


def _precision(pattern: str) -> tuple[int, int]:
    """A sort key: the pattern with the longest literal prefix wins, then the most literal text."""
    return len(pattern.partition("{")[0]), len(PLACEHOLDER.sub("", pattern))


@cache  # compiled on first use, as compiling every pattern would slow the agent's start
def _compile(pattern: str) -> re.Pattern[str]:
    def group(name: re.Match[str]) -> str:
        return f"(?P<{name[1]}>{'.+' if name[2] else '[^/]+'})"

    return re.compile(PLACEHOLDER.sub(group, pattern))
