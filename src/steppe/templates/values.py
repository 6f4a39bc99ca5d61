"""Go-style values for templates, where Python's own types print or behave differently."""

from collections.abc import Callable
from typing import Any, TypeAlias

from gotpl import GoFormatSpec, TemplateExecutionError

from steppe.templates.gotpl_internals import sprintf

Functions: TypeAlias = dict[str, Callable[..., object]]


class FunctionError(Exception):
    """A template function failed. The message must not quote its arguments, which may be secret."""


def to_bytes(text: str) -> bytes:
    """Encode text losslessly: a Go string may hold bytes that are not UTF-8."""
    return text.encode(errors="surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def directive(spec: GoFormatSpec) -> str:
    width = "" if spec.width is None else spec.width
    precision = "" if spec.precision is None else f".{spec.precision}"
    return f"%{spec.flags}{width}{precision}{spec.verb}"


class Struct:
    """A Go struct. Templates see its fields, and its capitalised properties and methods."""

    def __init__(self, **fields: Any) -> None:
        self.fields = fields

    def __gotemplate_lookup__(self, name: str) -> object:
        if name in self.fields:
            return self.fields[name]
        if name[0].isupper() and hasattr(type(self), name):
            return getattr(self, name)
        known = [*self.fields, *(each for each in dir(type(self)) if each[0].isupper())]
        raise TemplateExecutionError(f"there is no field {name}, only {', '.join(known)}")

    def __str__(self) -> str:
        return "{" + " ".join(sprintf("%v", each) for each in self.fields.values()) + "}"

    def __go_format__(self, spec: GoFormatSpec) -> str:
        return sprintf(directive(spec), str(self))

    def as_json(self) -> object:
        return self.fields


class Item(Struct):
    """One value of a variable. As in Nomad it is not a string, so `if` finds even "" true."""

    def __init__(self, key: str = "", value: str = "") -> None:
        super().__init__(Key=key, Value=value)

    def __str__(self) -> str:
        return str(self.fields["Value"])

    def as_json(self) -> object:
        return str(self)


def unwrapped(value: object) -> object:
    return str(value) if isinstance(value, Item) else value


def plain(value: object, to_dict: Callable[[Struct], object]) -> object:
    """Convert to dictionaries, lists and scalars for an encoder. `to_dict` converts a struct."""
    match value:
        case Struct():
            return plain(to_dict(value), to_dict)
        case dict():
            return {key: plain(each, to_dict) for key, each in value.items()}
        case list() if value:  # an empty one may be Go's nil
            return [plain(each, to_dict) for each in value]
    return value
