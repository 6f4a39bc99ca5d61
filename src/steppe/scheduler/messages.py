"""Formats parts of the sentences that `job explain` shows."""

from steppe.model.allocation import Allocation
from steppe.model.ids import short
from steppe.model.metrics import AllocMetric
from steppe.model.time import Instant, to_datetime


def alloc_label(allocation: Allocation) -> str:
    return f"allocation {short(allocation.id)} on node {allocation.node_name}"


def pluralize(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def format_time(instant: Instant) -> str:
    return f"{to_datetime(instant):%Y-%m-%d %H:%M:%S} UTC"


def failure_reasons(metric: AllocMetric) -> str:
    """Say why no node was chosen."""
    found = [
        *(
            f'"{reason}" rules out {pluralize(nodes, "node") if nodes else "every node"}'
            for reason, nodes in metric.constraint_filtered.items()
        ),
        *(
            f'"{dimension}" is exhausted on {pluralize(nodes, "node")}'
            for dimension, nodes in metric.dimension_exhausted.items()
        ),
    ]
    none = f'no node of pool "{metric.node_pool}" in the job\'s datacenters is ready and eligible'
    return "; ".join(found) or none
