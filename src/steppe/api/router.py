"""From a method and a path to a route.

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
from steppe.api.guards import Guard, nobody
from steppe.api.request import Request
from steppe.model.errors import NotFound

Handler: TypeAlias = Callable[[Request], Awaitable[web.StreamResponse]]
Method: TypeAlias = Literal["GET", "PUT", "DELETE"]  # POST is taken as PUT

PREFIX = "/v1/"
PLACEHOLDER = re.compile(r"\{(\w+)(\*?)\}")


@dataclass(frozen=True, slots=True)
class Route:
    method: Method
    pattern: str  # after the prefix, or from the root; {name} is one segment, {name*} any number
    handler: Handler
    guard: Guard = nobody
    local: bool = False  # an agent without a server tries it, rather than forwarding at once
    audited: bool = False  # a read that the audit log records, as it does every write


_Path: TypeAlias = tuple[str, dict[str, Route]]


class Router:
    def __init__(self, routes: Iterable[Route]) -> None:
        by_pattern: dict[str, dict[str, Route]] = defaultdict(dict)
        for route in routes:
            by_pattern[route.pattern][route.method] = route
            if route.method == "PUT":
                by_pattern[route.pattern]["POST"] = route
        self._paths: dict[str, list[_Path]] = {}  # by first segment
        for pattern in sorted(by_pattern, key=_precision, reverse=True):
            path = pattern, by_pattern[pattern]
            self._paths.setdefault(pattern.partition("/")[0], []).append(path)

    def resolve(self, method: str, raw_path: str) -> tuple[Route, dict[str, str]]:
        path = raw_path.removeprefix(PREFIX).removesuffix("/")
        for pattern, methods in self._paths.get(path.partition("/")[0], ()):
            if match := _compile(pattern).fullmatch(path):
                if method not in methods:
                    raise WrongMethod(method, sorted(methods))
                values = match.groupdict()
                if "%" in path:
                    values = {name: unquote(text) for name, text in values.items()}
                return methods[method], values
        raise NotFound(f"there is no route {raw_path}")


def _precision(pattern: str) -> tuple[int, int]:
    """The longest fixed beginning wins, and then the most fixed text in all."""
    return len(pattern.partition("{")[0]), len(PLACEHOLDER.sub("", pattern))


@cache  # and not beforehand: compiling them all would slow every start
def _compile(pattern: str) -> re.Pattern[str]:
    def group(name: re.Match[str]) -> str:
        return f"(?P<{name[1]}>{'.+' if name[2] else '[^/]+'})"

    return re.compile(PLACEHOLDER.sub(group, pattern))
