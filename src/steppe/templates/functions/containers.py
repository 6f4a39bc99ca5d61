"""Lists and maps, the scratch pad, and those of Go's own functions that gotpl gets wrong."""

from collections.abc import Callable, Iterable
from typing import Any

from steppe.templates.functions.variables import Items
from steppe.templates.values import FunctionError, Functions, Struct, to_bytes, unwrapped


class Scratch(Struct):
    """The `scratch` pad, which lasts for one render. Its setters print nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._values: dict[str, Any] = {}

    def Key(self, key: str) -> bool:
        return key in self._values

    def Get(self, key: str) -> object:
        return self._values.get(key)

    def Set(self, key: str, value: object) -> str:
        self._values[key] = value
        return ""

    def SetX(self, key: str, value: object) -> str:
        self._values.setdefault(key, value)
        return ""

    def MapSet(self, name: str, key: str, value: object) -> str:
        self._values.setdefault(name, {})[key] = value
        return ""

    def MapSetX(self, name: str, key: str, value: object) -> str:
        self._values.setdefault(name, {}).setdefault(key, value)
        return ""

    def MapValues(self, name: str) -> list[object]:
        entries = self._values.get(name, {})
        return [entries[key] for key in sorted(entries)]


def _is_in(haystack: object, needle: object) -> bool:
    haystack, needle = unwrapped(haystack), unwrapped(needle)
    if isinstance(haystack, str):
        return isinstance(needle, str) and needle in haystack
    items = map(unwrapped, haystack) if isinstance(haystack, list) else ()
    return any(type(each) is type(needle) and each == needle for each in items)


def _holds(needle: object, haystack: object) -> bool:
    return _is_in(haystack, needle)


def _contains(combine: Callable[[Iterable[bool]], bool]) -> Callable[..., object]:
    def contains(needles: list[object], haystack: object) -> bool:
        return combine(_is_in(haystack, each) for each in needles)

    return contains


def explode(flat: dict[str, object]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path in sorted(flat):
        *parents, leaf = path.split("/")
        branch = tree
        for name in parents:
            if not isinstance(branch := branch.setdefault(name, {}), dict):
                raise FunctionError("a key has both a value and keys below it")
        if leaf:
            branch[leaf] = flat[path]
    return tree


def _merger(*, override: bool) -> Callable[..., object]:
    def merge(into: dict[str, Any], other: dict[str, Any]) -> object:
        for key, value in other.items():
            if isinstance(into.get(key), dict) and isinstance(value, dict):
                merge(into[key], value)
            elif override or not into.get(key):
                into[key] = value
        return into

    return merge


def _index(value: object, *keys: object) -> object:
    """Go's `index`. A missing key gives a nil that can be piped on."""
    for key in map(unwrapped, keys):
        match value:
            case Items():
                value = value[str(key)]
            case dict():
                value = value.get(key)
            case list() | str():
                items = to_bytes(value) if isinstance(value, str) else value
                if type(key) is not int or not 0 <= key < len(items):
                    raise FunctionError("index out of range")
                value = items[key]
            case _:
                raise FunctionError("only a list, a map or a string can be indexed")
    return value


def _length(value: object) -> int:
    if not isinstance(value := unwrapped(value), str | bytes | list | dict):
        raise FunctionError("only a list, a map or a string has a length")
    return len(to_bytes(value) if isinstance(value, str) else value)


def _is_same(left: object, right: object) -> bool:
    """Go's equality: the types must match, except that anything can be compared with nil."""
    left, right = unwrapped(left), unwrapped(right)
    if left is None or right is None:
        return left is right
    if type(left) is not type(right) or isinstance(left, list | dict):
        raise FunctionError("incompatible types for comparison")
    return left == right


def _equals(first: object, second: object, *others: object) -> bool:
    return any(_is_same(first, each) for each in (second, *others))


def _differs(left: object, right: object) -> bool:
    return not _is_same(left, right)


FUNCTIONS: Functions = {
    "contains": _holds,
    "containsAll": _contains(all),
    "containsAny": _contains(any),
    "containsNone": _contains(lambda found: not any(found)),
    "containsNotAll": _contains(lambda found: not all(found)),
    "eq": _equals,
    "explodeMap": explode,
    "in": _is_in,
    "index": _index,
    "len": _length,
    "mergeMap": _merger(override=False),
    "mergeMapWithOverride": _merger(override=True),
    "ne": _differs,
}
