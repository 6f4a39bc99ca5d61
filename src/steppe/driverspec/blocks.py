"""Reads a task's `config` that has nested blocks. Raises ValueError, naming the setting."""

import functools
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin

import msgspec
from msgspec.structs import fields

from steppe.driverspec.config import is_text
from steppe.hcl.errors import quoted

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class ConfigBlock(msgspec.Struct, frozen=True):
    pass


B = TypeVar("B", bound=ConfigBlock)


def read_config(driver: str, kind: type[B], config: Mapping[str, Any]) -> B:
    return _block(config, kind, "", driver)


def check_config(driver: str, kind: type[ConfigBlock], config: Mapping[str, Any]) -> Iterator[str]:
    """Values that hold `${...}`, and missing settings, are left for the node to check."""
    for name, value in config.items():
        try:
            read_config(driver, kind, {name: None if "${" in str(value) else value})
        except ValueError as error:
            yield str(error)


def _read(value: Any, kind: Any, place: str) -> Any:
    """Converts as loosely as HCL: a block arrives as a list of maps, and a number may be text."""
    if get_origin(kind) is tuple:
        if not isinstance(members := [value] if isinstance(value, dict) else value, list | tuple):
            raise ValueError(f"{place} must be a list")
        return tuple(_read(each, get_args(kind)[0], f"each of {place}") for each in members)
    if get_origin(kind) is dict:
        entries = _merged(value, place).items()
        return {key: _read(each, get_args(kind)[1], f"{place}.{key}") for key, each in entries}
    if isinstance(kind, type) and issubclass(kind, ConfigBlock):
        return _block(_merged(value, place), kind, place.removeprefix("each of "))
    return _text(value, place) if kind is str else _scalar(value, kind, place)


def _block(given: Mapping[str, Any], kind: type[B], place: str, title: str = "") -> B:
    kinds, read = _kinds_of_fields(kind), {}
    for name, value in given.items():
        if name not in kinds:
            import difflib

            close = difflib.get_close_matches(name, kinds, n=1)
            remedy = f'; did you mean "{close[0]}"?' if close else ""
            raise ValueError(f"{place or title} has no setting {quoted(name)}{remedy}")
        if value is not None:
            read[name] = _read(value, kinds[name], f"{place}.{name}".lstrip("."))
    return kind(**read)


@functools.cache
def _kinds_of_fields(kind: type[ConfigBlock]) -> dict[str, Any]:
    return {field.name: field.type for field in fields(kind)}


def _merged(value: Any, place: str) -> dict[str, Any]:
    blocks = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(block, Mapping) for block in blocks):
        raise ValueError(f"{place} must be a block or a map")
    return {key: each for block in blocks for key, each in block.items()}


def _text(value: Any, place: str) -> str:
    if not is_text(value):
        raise ValueError(f"{place} must be a string with no null character")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _scalar(value: Any, kind: Any, place: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{place} cannot be {quoted(str(value))}: {error}") from None
