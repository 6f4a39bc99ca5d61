"""Decoding stored records so that they share their equal parts, which saves memory and time."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import astuple, replace

from steppe.model.allocated import AllocatedResources
from steppe.model.allocation import Allocation
from steppe.model.job import Job, JobKey
from steppe.model.metrics import PlacedMetric
from steppe.model.task_state import PackedTaskStates

_VALUES_KEPT = 200_000  # IDs, names and numbers
_PARTS_KEPT = 512  # of each kind
_LARGEST_SHARING = 64 * 2**10  # bytes of a record, so that those parts are bounded in size


class _Undecoded(Allocation, frozen=True):
    """An allocation whose bulky parts are still MessagePack."""

    allocated_resources: Raw = Raw(b"\x80")  # type: ignore[assignment]
    metrics: Raw = Raw(b"\xc0")  # type: ignore[assignment]
    task_states: Raw = Raw(b"\x80")  # type: ignore[assignment]


_decode = msgspec.msgpack.Decoder(_Undecoded).decode
_PLAIN: list[Callable[[bytes], Any]] = [
    msgspec.msgpack.Decoder(kind).decode for kind in (AllocatedResources, PlacedMetric | None)
]
_SHARING: list[Callable[[bytes], Any]] = [lru_cache(_PARTS_KEPT)(each) for each in _PLAIN]
_values: dict[Any, Any] = {}


def decode_allocation(key: str, data: bytes) -> Allocation:
    """Raises msgspec.DecodeError."""
    if len(_values) > _VALUES_KEPT:
        _values.clear()
    new, shared = _decode(data), _values.setdefault
    resources, metrics = _SHARING if len(data) <= _LARGEST_SHARING else _PLAIN
    return replace(
        Allocation(*astuple(new)),
        id=key if key == new.id else new.id,  # the journal holds that string too
        namespace=shared(new.namespace, new.namespace),
        job_id=shared(new.job_id, new.job_id),
        task_group=shared(new.task_group, new.task_group),
        node_id=shared(new.node_id, new.node_id),
        node_name=shared(new.node_name, new.node_name),
        eval_id=shared(new.eval_id, new.eval_id),
        deployment_id=shared(new.deployment_id, new.deployment_id),
        allocated_resources=resources(bytes(new.allocated_resources)),
        metrics=metrics(bytes(new.metrics)),
        task_states=PackedTaskStates(bytes(new.task_states)),
    )


class JobInterner:
    """Makes the records of one job version share its groups."""

    def __init__(self) -> None:
        self._seen: dict[tuple[JobKey, int], Job] = {}

    def intern(self, job: Job, stored: Job | None) -> Job:
        # Share only within one version: in a driver's config 1 == True, yet they differ.
        version = job.key, job.job_modify_index
        if not (stored and stored.job_modify_index == job.job_modify_index):
            stored = self._seen.setdefault(version, job)
        is_same = stored.task_groups == job.task_groups
        self._seen[version] = job = replace(job, task_groups=stored.task_groups) if is_same else job
        return job
