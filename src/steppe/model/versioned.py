"""Decodes a node's small state files, each of which records its own format version."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from steppe.model.errors import NewerFormat

R = TypeVar("R", bound=msgspec.Struct)


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    """A subclass whose format changes gives `version` a higher default."""

    version: int = 1


def decode(codec: Callable[..., Any], data: bytes, kind: type[R], name: object) -> R:
    """Decode a file, checking its version first. Raises NewerFormat, or the codec's own error."""
    (newest,) = (each.default for each in msgspec.structs.fields(kind) if each.name == "version")
    if (found := codec(data, type=Versioned).version) > newest:
        raise NewerFormat(name, found, newest)
    record: R = codec(data, type=kind)
    return record
