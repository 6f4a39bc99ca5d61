"""Recovering the readable part of a session message that does not decode as a whole."""

from typing import Any, get_args, get_origin

import msgspec
from msgspec import Raw
from msgspec.msgpack import decode, encode
from msgspec.structs import fields, replace

from steppe.model.record import Record
from steppe.protocol.session import AllocationHeader, Assignments, UnreadableMessage


class _AssignmentHeader(Record, frozen=True, kw_only=True):
    allocation: AllocationHeader


def salvage(data: bytes, kinds: Any, cause: str) -> UnreadableMessage:
    """`kinds` is the union of the expected messages. Raises ValueError if the session must end."""
    parts = decode(data, type=dict[str, Raw])
    tag = decode(parts.get("type", encode("")), type=str)
    kind = next((each for each in get_args(kinds) if each.__struct_config__.tag == tag), None)
    if kind is Assignments:  # if it were skipped, the node would keep stale assignments for good
        return _assignments(parts, cause)
    try:
        return UnreadableMessage(cause, _readable(parts, kind) if kind else None)
    except ValueError:
        return UnreadableMessage(cause)


def _assignments(parts: dict[str, Raw], cause: str) -> UnreadableMessage:
    headers = decode(parts.get("Assigned", b""), type=list[_AssignmentHeader])
    rest: Assignments = _readable(parts, Assignments)
    jobs = {(job.key, job.job_modify_index) for job in rest.jobs}
    whole = {
        each.allocation.id: each
        for each in rest.assigned
        if (each.allocation.job_key, each.allocation.job_modify_index) in jobs
    }
    spoiled = tuple(each.allocation for each in headers if each.allocation.id not in whole)
    return UnreadableMessage(cause, replace(rest, assigned=tuple(whole.values())), spoiled)


def _readable(parts: dict[str, Raw], kind: type[Record]) -> Any:
    """The message without those records of its lists that do not decode."""
    kept: dict[str, object] = dict(parts)
    for field in fields(kind):
        if get_origin(field.type) is tuple and field.encode_name in parts:
            item_kind = get_args(field.type)[0]
            if item_kind is not str:  # a list of IDs means something else with one left out
                items = decode(parts[field.encode_name], type=list[Raw])
                kept[field.encode_name] = [each for each in items if _decodes(each, item_kind)]
    return decode(encode(kept), type=kind)


def _decodes(item: Raw, kind: Any) -> bool:
    try:
        decode(item, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return True
