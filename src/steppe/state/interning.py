"""Interning equal sub-objects of records as they are decoded, to save memory."""

from collections.abc import Hashable
from typing import Any

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.job import Job
from steppe.model.metrics import AllocMetric


class Interner:
    """Makes a record share equal parts with its stored version, or else with a similar record."""

    def __init__(self) -> None:
        self._last: dict[Hashable, Any] = {}
        self._texts: dict[str, str] = {}

    def intern(self, record: Any, stored: Any) -> Any:
        if isinstance(record, Allocation):
            similar: Hashable = record.eval_id, record.task_group
            record = self._like(stored or self._last.get(similar, record), record)
        elif isinstance(record, Job):
            similar = record.namespace, record.id, record.job_modify_index
            # Share only within one job version: in a driver's config 1 == True, yet they differ.
            is_same = stored and stored.job_modify_index == record.job_modify_index
            groups = (stored if is_same else self._last.get(similar, record)).task_groups
            record = replace(record, task_groups=_same(groups, record.task_groups))
        else:
            return record
        self._last[similar] = record
        return record

    def _like(self, model: Allocation, new: Allocation) -> Allocation:
        text = self._texts.setdefault
        return replace(
            new,
            namespace=_same(model.namespace, new.namespace),
            job_id=_same(model.job_id, new.job_id),
            task_group=_same(model.task_group, new.task_group),
            node_id=_same(model.node_id, text(new.node_id, new.node_id)),
            node_name=_same(model.node_name, text(new.node_name, new.node_name)),
            eval_id=_same(model.eval_id, new.eval_id),
            deployment_id=_same(model.deployment_id, new.deployment_id),
            allocated_resources=_same(model.allocated_resources, new.allocated_resources),
            desired_transition=_same(model.desired_transition, new.desired_transition),
            metrics=_metrics_like(model.metrics, new.metrics),
        )


def _metrics_like(model: AllocMetric | None, new: AllocMetric | None) -> AllocMetric | None:
    if not (model and new):
        return new
    shared: AllocMetric = _same(replace(model, scores=new.scores), new)
    return shared


def _same(known: Any, new: Any) -> Any:
    return known if known == new else new
