"""Decodes a task's `config` or the agent's `plugin` block into a driver's record."""

import signal
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from steppe.model.errors import Invalid

Settings = TypeVar("Settings", bound=msgspec.Struct)


def read_settings(given: Mapping[str, Any], kind: type[Settings], place: str) -> Settings:
    """Raises `Invalid`, with a message that begins with `place`."""
    known = kind.__struct_encode_fields__
    for name in given:
        if name not in known:
            import difflib

            close = difflib.get_close_matches(name, known, n=1)
            remedy = f'Did you mean "{close[0]}"?' if close else f"Use {', '.join(known)}."
            raise Invalid(f'{place}: "{name}" is not a supported setting. {remedy}')
    try:
        present = {name: value for name, value in given.items() if value is not None}
        return msgspec.convert(present, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(f"{place}: {error}") from None


def as_text(value: str | int | float | bool) -> str:
    """HCL lets a number or a boolean stand for a string."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def signal_number(name: str) -> int:
    try:
        return signal.Signals[f"SIG{name.upper().removeprefix('SIG')}"].value
    except KeyError:
        raise Invalid(f'"{name}" is not a signal: use a name such as SIGHUP') from None
