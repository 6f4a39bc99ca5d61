"""What differs between two versions of a job, in the shape that `job plan` prints."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import fields, replace

from steppe.jobspec.changes import IN_PLACE_TASK_FIELDS
from steppe.model.job import Job
from steppe.model.record import Record, wire_name

T = TypeVar("T")

NONE, ADDED, DELETED, EDITED = "None", "Added", "Deleted", "Edited"

_BOOKKEEPING = (
    "nomad_token_id", "status", "status_description", "stable", "version", "version_tag",
    "submit_time", "create_index", "modify_index", "job_modify_index",
)  # fmt: skip
_BLANK = {name: getattr(Job(), name) for name in _BOOKKEEPING}
# The job's `update` is shown in each group instead.
_NOT_SHOWN_FOR_JOB = {*_BOOKKEEPING, "id", "task_groups", "update", "payload"}
# Shown as an object of their own. Other maps are fields, such as `Meta[owner]`.
_NESTED_MAPS = {"config", "policy", "header", "volumes", "envoy_gateway_bind_addresses"}
_TITLES = {
    "Actions": "Action",
    "Affinities": "Affinity",
    "Artifacts": "Artifact",
    "Checks": "Check",
    "Connect": "ConsulConnect",
    "Constraints": "Constraint",
    "Devices": "Device",
    "DynamicPorts": "Dynamic Port",
    "Identities": "Identity",
    "Links": "Link",
    "Listeners": "Listener",
    "Networks": "Network",
    "Regions": "Region",
    "ReservedPorts": "Static Port",
    "ScalingPolicies": "Scaling",
    "Secrets": "Secret",
    "Services": "Service",
    "Spreads": "Spread",
    "Templates": "Template",
    "Upstreams": "ConsulUpstreams",
    "VolumeMounts": "VolumeMount",
    "Volumes": "Volume",
}
# The fields that identify an element of a list. Without one, its whole content identifies it.
_KEYS = ("name", "label", "dest_path", "destination_name", "attribute", "relative_dest", "mode")
_IN_PLACE = {_TITLES.get(name, name) for name in map(wire_name, IN_PLACE_TASK_FIELDS)}


class FieldDiff(Record, frozen=True, kw_only=True):
    type: str
    name: str
    old: str = ""
    new: str = ""
    annotations: tuple[str, ...] = ()


class ObjectDiff(Record, frozen=True, kw_only=True):
    type: str
    name: str
    fields: tuple[FieldDiff, ...] = ()
    objects: "tuple[ObjectDiff, ...]" = ()


class TaskDiff(ObjectDiff, frozen=True, kw_only=True):
    annotations: tuple[str, ...] = ()


class TaskGroupDiff(ObjectDiff, frozen=True, kw_only=True):
    tasks: tuple[TaskDiff, ...] = ()
    updates: dict[str, int] = {}


class JobDiff(Record, frozen=True, kw_only=True):
    type: str
    id: str
    fields: tuple[FieldDiff, ...] = ()
    objects: tuple[ObjectDiff, ...] = ()
    task_groups: tuple[TaskGroupDiff, ...] = ()


def same_spec(one: Job, other: Job) -> bool:
    """Whether two jobs are equal in everything that a user can set."""
    return replace(one, **_BLANK) == replace(other, **_BLANK)


def diff_jobs(old: Job | None, new: Job | None, *, contextual: bool = False) -> JobDiff:
    """With `contextual`, an object that changed shows its unchanged fields too."""
    job = new or old
    assert job, "one of the two jobs is needed"
    differ = _Differ(contextual)
    changed, objects = differ.members(old, new, _NOT_SHOWN_FOR_JOB)
    pairs = _pairs(old.task_groups if old else (), new.task_groups if new else (), _name)
    return JobDiff(
        type=NONE if old and new and same_spec(old, new) else _change(old, new),
        id=job.id,
        fields=_changed(changed),
        objects=objects,
        task_groups=tuple(sorted((differ.group(*pair) for pair in pairs), key=_name)),
    )


def encode_diff(diff: JobDiff) -> msgspec.Raw:
    """As JSON, a group at a time: the encoder lets no other thread run until it returns."""
    groups = [msgspec.Raw(msgspec.json.encode(each)) for each in diff.task_groups]
    return msgspec.Raw(msgspec.json.encode(replace(diff, task_groups=groups)))


def annotate(diff: JobDiff, updates: Mapping[str, dict[str, int]]) -> JobDiff:
    """Add what the scheduler would do to each group, and which changes are the cause."""
    groups = (_annotate_group(each, updates.get(each.name, {})) for each in diff.task_groups)
    return replace(diff, task_groups=tuple(groups))


def _annotate_group(group: TaskGroupDiff, updates: dict[str, int]) -> TaskGroupDiff:
    return replace(
        group,
        updates=updates,
        fields=tuple(
            _annotate_count(each) if each.name == "Count" else each for each in group.fields
        ),
        tasks=tuple(replace(task, annotations=_effect(task, group)) for task in group.tasks),
    )


def _annotate_count(count: FieldDiff) -> FieldDiff:
    growth = int(count.new or 0) - int(count.old or 0)
    if not growth:
        return count
    return replace(count, annotations=("forces create" if growth > 0 else "forces destroy",))


def _effect(task: TaskDiff, group: TaskGroupDiff) -> tuple[str, ...]:
    if task.type == NONE:
        return ()
    if group.type != EDITED:
        return ("forces create" if group.type == ADDED else "forces destroy",)
    names = {each.name for each in task.fields}
    for each in task.objects:
        inner = {field.name for field in _changed(each.fields)}
        if each.name != "LogConfig" or "Disabled" in inner:
            names |= {each.name} | (inner & {"RenderTemplates"})
    in_place = task.type == EDITED and names <= _IN_PLACE
    return ("forces in-place update" if in_place else "forces create/destroy update",)


class _Differ:
    def __init__(self, contextual: bool) -> None:
        self._contextual = contextual

    def group(self, old: Any, new: Any) -> TaskGroupDiff:
        changed, objects = self.members(old, new, {"name", "tasks"})
        pairs = _pairs(old.tasks if old else (), new.tasks if new else (), _name)
        return TaskGroupDiff(
            type=_change(old, new),
            name=(new or old).name,
            fields=_changed(changed),
            objects=objects,
            tasks=tuple(sorted((self._task(*pair) for pair in pairs), key=_name)),
        )

    def _task(self, old: Any, new: Any) -> TaskDiff:
        name = (new or old).name
        if old == new:
            return TaskDiff(type=NONE, name=name)
        changed, objects = self.members(old, new, {"name"})
        return TaskDiff(
            type=_change(old, new), name=name, fields=_changed(changed), objects=objects
        )

    def members(
        self, old: Record | None, new: Record | None, omit: Iterable[str] = ()
    ) -> tuple[list[FieldDiff], tuple[ObjectDiff, ...]]:
        """Every field, changed or not, and the objects that changed."""
        scalars: list[FieldDiff] = []
        objects: list[ObjectDiff] = []
        kind: type = type(new or old)
        for attribute, name in _names(kind):
            if attribute in omit:
                continue
            before, after = getattr(old, attribute, None), getattr(new, attribute, None)
            sample = before if after is None else after
            if attribute in _NESTED_MAPS or isinstance(sample, Record | tuple):
                objects += self._objects(_TITLES.get(name, name), before, after)
            else:
                scalars += _compare(dict(_flatten(name, before)), dict(_flatten(name, after)))
        return sorted(scalars, key=_name), tuple(objects)

    def _objects(self, name: str, old: Any, new: Any) -> Iterator[ObjectDiff]:
        if (old or None) == (new or None):
            return
        if isinstance(new or old, Record):
            yield self._object(name, old, new, *self.members(old, new))
        elif isinstance(_elements(new or old)[0], Record):
            for pair in _pairs(_elements(old), _elements(new), _key):
                yield from self._objects(name, *pair)
        elif isinstance(new or old, dict):
            yield self._object(name, old, new, _compare(_settings(old), _settings(new)))
        else:
            pairs = _pairs(map(str, old or ()), map(str, new or ()), str)
            yield self._object(name, old, new, [_field(name, *pair) for pair in pairs])

    def _object(
        self,
        name: str,
        old: object,
        new: object,
        scalars: list[FieldDiff],
        objects: tuple[ObjectDiff, ...] = (),
    ) -> ObjectDiff:
        shown = tuple(scalars) if self._contextual else _changed(scalars)
        change = _change(old or None, new or None)
        return ObjectDiff(type=change, name=name, fields=shown, objects=objects)


@cache
def _names(kind: type) -> list[tuple[str, str]]:
    return [(field.name, field.encode_name) for field in fields(kind)]


def _name(named: Any) -> str:
    return str(named.name)


def _key(record: Record) -> Hashable:
    for attribute in _KEYS:
        if hasattr(record, attribute):
            return str(getattr(record, attribute))
    return msgspec.json.encode(record, order="sorted")


def _elements(collection: Any) -> list[Any]:
    return list(collection.values() if isinstance(collection, dict) else collection or ())


def _pairs(
    old: Iterable[T], new: Iterable[T], key: Callable[[T], Hashable]
) -> Iterator[tuple[T | None, T | None]]:
    """Elements with the same key are paired in order. The rest are paired with None."""
    waiting: dict[Hashable, list[T]] = {}
    for each in reversed(list(old)):
        waiting.setdefault(key(each), []).append(each)
    for each in new:
        candidates = waiting.get(key(each))
        yield candidates.pop() if candidates else None, each
    for candidates in reversed(waiting.values()):
        yield from ((each, None) for each in reversed(candidates))


def _settings(settings: dict[str, Any] | None) -> dict[str, str]:
    return dict(pair for key, value in (settings or {}).items() for pair in _flatten(key, value))


def _flatten(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(f"{name}[{key}]", item)
    elif value is not None:
        yield name, str(value).lower() if isinstance(value, bool) else str(value)


def _compare(old: dict[str, str], new: dict[str, str]) -> list[FieldDiff]:
    return [_field(name, old.get(name), new.get(name)) for name in sorted(old | new)]


def _field(name: str, old: str | None, new: str | None) -> FieldDiff:
    # An empty string is an unset field, but in a map it is an entry.
    change = _change(old, new) if name.endswith("]") else _change(old or None, new or None)
    return FieldDiff(type=change, name=name, old=old or "", new=new or "")


def _changed(scalars: Iterable[FieldDiff]) -> tuple[FieldDiff, ...]:
    return tuple(each for each in scalars if each.type != NONE)


def _change(old: object, new: object) -> str:
    if old == new:
        return NONE
    return ADDED if old is None else DELETED if new is None else EDITED
