"""Feature flags for upgrades: the parts of records and messages that the previous release lacks.

`@needs` marks which parts of a record belong to a feature. The marks decide what a peer is sent,
what may be stored while an older server runs, and which nodes may run a job.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar, get_args

import msgspec
from msgspec.structs import fields, replace

from steppe.model.record import field_types

T = TypeVar("T")
R = TypeVar("R", bound=msgspec.Struct)


class Feature(NamedTuple):
    name: str  # as agents announce it
    format: int  # the first stored format that may hold it
    on_nodes: bool = True  # false if only servers act on it, so that any node can run such a job


Features: TypeAlias = frozenset[Feature]

HISTORY = Feature("history", format=2, on_nodes=False)
RESTART_TURNS = Feature("restart-turns", format=2, on_nodes=False)
LOCKING = Feature("locking", format=2, on_nodes=False)
OWNER_ACCESS = Feature("owner-access", format=1, on_nodes=False)
MONITOR = Feature("monitor", format=1, on_nodes=False)
CHECK_AND_SET = Feature("check-and-set", format=1, on_nodes=False)
DNS_ZONE = Feature("dns-zone", format=1, on_nodes=False)
VARIABLE_LOCKS = Feature("variable-locks", format=2, on_nodes=False)
STORAGE = Feature("storage", format=2, on_nodes=False)
DEVICES = Feature("devices", format=2, on_nodes=False)
EXTRA_CLAIMS = Feature("extra-claims", format=2, on_nodes=False)
FIRST_RENDER_SCRIPTS = Feature("first-render-scripts", format=2)
BATCH_QUEUE = Feature("batch-queue", format=2, on_nodes=False)
RUNS = Feature("runs", format=2, on_nodes=False)
DEPENDENCIES = Feature("dependencies", format=2)
MAX_RUN_DURATION = Feature("max-run-duration", format=2)
INGRESS = Feature("ingress", format=2, on_nodes=False)
MOVES = Feature("moves", format=2, on_nodes=False)
RESUMPTION = Feature("resumption", format=2, on_nodes=False)
SHARED_METRICS = Feature("shared-metrics", format=2, on_nodes=False)
REDEPLOY = Feature("redeploy", format=2)
# Job settings that 0.1.0 stores, but that its nodes would ignore.
CSI_PLUGINS = Feature("csi-plugins", format=1)
SECRET_BLOCKS = Feature("secret-blocks", format=1)
TRANSPARENT_PROXY = Feature("transparent-proxy", format=1)

# Every feature that the previous release lacks. Delete one, and its marks, once that release has
# it.
FEATURES: Features = frozenset({
    BATCH_QUEUE, CHECK_AND_SET, CSI_PLUGINS, DEPENDENCIES, DEVICES, DNS_ZONE, EXTRA_CLAIMS,
    FIRST_RENDER_SCRIPTS, HISTORY, INGRESS, LOCKING, MAX_RUN_DURATION, MONITOR, MOVES, OWNER_ACCESS,
    REDEPLOY, RESTART_TURNS, RESUMPTION, RUNS, SECRET_BLOCKS, SHARED_METRICS, STORAGE,
    TRANSPARENT_PROXY, VARIABLE_LOCKS,
})  # fmt: skip


class Part(NamedTuple):
    """What a feature adds to one kind of record."""

    feature: Feature
    field: str  # empty for the whole record
    values: tuple[object, ...]  # empty for any value but the field's default


_PARTS: dict[type, list[Part]] = defaultdict(list)
_REMOVED: Any = object()


def needs(feature: Feature, field: str = "", *values: object) -> Callable[[type[R]], type[R]]:
    """Mark a record, one of its fields, or some values of that field as part of a feature."""

    def mark(kind: type[R]) -> type[R]:
        _PARTS[kind].append(Part(feature, field, values))
        return kind

    return mark


def parts_of(kind: type) -> list[Part]:
    return [part for base in kind.__mro__ for part in _PARTS.get(base, ())]


def names(features: Iterable[Feature]) -> tuple[str, ...]:
    return tuple(sorted(each.name for each in features))


def missing_from(announced: Iterable[str]) -> Features:
    """The features that a peer lacks, given the names that it announces."""
    known = set(announced)
    return frozenset(each for each in FEATURES if each.name not in known)


def used(record: object, among: Features) -> list[Feature]:
    """The features in `among` that the record uses, at any depth."""
    if not among or _strip(record, among) is record:  # the usual case, in one pass
        return []
    return [each for each in sorted(among) if _strip(record, frozenset([each])) is not record]


def without(record: T, missing: Features) -> T | None:
    """The record as a peer that lacks these features can read it, or None if it cannot at all.

    A field that needs such a feature is reset to its default. A nested record that needs one is
    removed from its container.
    """
    stripped: T = _strip(record, missing)
    return None if stripped is _REMOVED else stripped


def _strip(value: Any, missing: Features) -> Any:
    """Remove the parts that need a missing feature. Returns the same object if there are none."""
    if isinstance(value, msgspec.Struct):
        return _strip_record(value, missing)
    if isinstance(value, tuple):
        items = [_strip(each, missing) for each in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return tuple(each for each in items if each is not _REMOVED)
    elif isinstance(value, Mapping):
        entries = {key: _strip(each, missing) for key, each in value.items()}
        if any(entries[key] is not old for key, old in value.items()):
            return {key: each for key, each in entries.items() if each is not _REMOVED}
    return value


def _strip_record(record: msgspec.Struct, missing: Features) -> Any:
    parts, nested = _where_to_look(type(record), missing)
    changes = {}
    for name in nested:
        if (old := getattr(record, name)) and (new := _strip(old, missing)) is not old:
            changes[name] = new
    for _, name, values in parts:
        if not name:
            return _REMOVED
        value = getattr(record, name)
        if value in values if values else value != _default(type(record), name):
            changes[name] = _REMOVED
    for name, new in changes.items():
        changes[name] = _default(type(record), name) if new is _REMOVED else new
        if changes[name] is _REMOVED:
            return _REMOVED
    return replace(record, **changes) if changes else record


@cache
def _where_to_look(kind: type[msgspec.Struct], missing: Features) -> tuple[list[Part], list[str]]:
    """The record type's own parts that need these features, and the fields that nest more."""

    def leads_to_part(annotation: Any) -> bool:
        if arguments := get_args(annotation):
            return any(map(leads_to_part, arguments))
        is_record = isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)
        return is_record and any(_where_to_look(annotation, missing))

    own = [part for part in parts_of(kind) if part.feature in missing]
    return own, [name for name, each in field_types(kind).items() if leads_to_part(each)]


@cache
def _default(kind: type[msgspec.Struct], name: str) -> Any:
    (field,) = (each for each in fields(kind) if each.name == name)
    if field.required:
        return _REMOVED
    return field.default_factory() if field.default is msgspec.NODEFAULT else field.default
