"""The base of every record: frozen, and named on the wire as Nomad names it."""

import inspect
from typing import Any

import msgspec

_CAPITALS = "ACL CIDR CNI CPU CSI DNS GC GRPC HTTP ID IDs IP MB RSS SNI TG TLS TTL URL"
_INITIALISMS = {word.lower(): word for word in _CAPITALS.split()}


def wire_name(attribute: str) -> str:
    """`alloc_id` is `AllocID` and `memory_mb` is `MemoryMB`."""
    return "".join(_INITIALISMS.get(word) or word.capitalize() for word in attribute.split("_"))


class Record(msgspec.Struct, frozen=True, kw_only=True, rename=wire_name, gc=False):
    """An immutable struct with Nomad's JSON field names.

    Freezing is shallow: use tuples for sequences, and never edit a record's dictionaries.
    `gc=False` is safe because records form no cycles, and it saves the collector from visiting
    millions of them.

    The most numerous records have `omit_defaults`, which makes their defaults part of the stored
    format. The API shows those records through views that have every field.
    """


def field_types(kind: type[msgspec.Struct]) -> dict[str, Any]:
    """The annotations of a struct's fields, in order. `msgspec.structs.fields` is much slower."""
    written: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        written |= inspect.get_annotations(base, eval_str=True)
    return {name: written[name] for name in kind.__struct_fields__}
