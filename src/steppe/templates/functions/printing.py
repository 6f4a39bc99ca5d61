"""Go's `print` family. gotpl's own misprints nil, and does not apply a verb to a list's items."""

from itertools import pairwise

from gotpl import GoFormatSpec

from steppe.templates.gotpl_internals import sprintf
from steppe.templates.values import Functions, directive


class _List(list[object]):
    def __go_format__(self, spec: GoFormatSpec) -> str:
        if spec.verb == "T" or "#" in spec.flags:
            return sprintf(directive(spec), list(self))
        return f"[{' '.join(_printf(directive(spec), each) for each in self)}]"


class _Nil:
    def __go_format__(self, spec: GoFormatSpec) -> str:
        return "<nil>" if spec.verb in "vT" else f"%!{spec.verb}(<nil>)"


def _printable(value: object) -> object:
    return _List(value) if isinstance(value, list) else _Nil() if value is None else value


def _printf(layout: str, *values: object) -> str:
    return sprintf(layout, *map(_printable, values))


def _print(*values: object) -> str:
    """Go's `print`, which puts a space between two values if neither is a string."""
    return "".join(
        _printf("%v" if isinstance(before, str) or isinstance(value, str) else " %v", value)
        for before, value in pairwise(("", *values))
    )


def _println(*values: object) -> str:
    return " ".join(_printf("%v", each) for each in values) + "\n"


FUNCTIONS: Functions = {"print": _print, "printf": _printf, "println": _println}
