"""Explains why the scheduler found no node, from an evaluation's metrics."""

from collections.abc import Iterator, Mapping

from steppe.cli.http.client import Document
from steppe.cli.show.units import plural

_COUNTED = {
    "ClassFiltered": 'Class "{}": {} excluded by filter',
    "ConstraintFiltered": 'Constraint "{}": {} excluded by filter',
    "ClassExhausted": 'Class "{}" exhausted on {}',
    "DimensionExhausted": 'Dimension "{}" exhausted on {}',
}


def failures(metrics_by_group: Mapping[str, Document], indent: str = "") -> str:
    lines = []
    for group, metrics in sorted(metrics_by_group.items()):
        count = plural(metrics["CoalescedFailures"] + 1, "allocation")
        lines.append(f'Task Group "{group}" (failed to place {count}):')
        lines += [f"  * {reason}" for reason in _reasons(metrics)]
    return "\n".join(indent + line for line in lines)


def _reasons(metrics: Document) -> Iterator[str]:
    if not metrics["NodesEvaluated"]:
        yield "No nodes were eligible for evaluation"
    for datacenter, count in (metrics["NodesAvailable"] or {}).items():
        if not count:
            yield f'No nodes are available in datacenter "{datacenter}"'
    for field, sentence in _COUNTED.items():
        for name, count in (metrics[field] or {}).items():
            yield sentence.format(name, plural(count, "node"))
    for reason in metrics.get("QuotaExhausted") or ():
        yield f'Quota limit hit "{reason}"'
    if count := metrics["NodesExhausted"]:
        yield f"Resources exhausted on {plural(count, 'node')}"
