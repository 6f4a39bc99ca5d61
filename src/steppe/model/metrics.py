"""Placement metrics: how many nodes the scheduler filtered or found full, and their scores."""

import msgspec

from steppe.model.record import Record


class NodeScore(Record, frozen=True, kw_only=True):
    node_id: str
    norm_score: float
    scores: dict[str, float] = {}


class AllocMetric(Record, frozen=True, kw_only=True):
    nodes_evaluated: int = 0
    nodes_filtered: int = 0
    nodes_exhausted: int = 0
    nodes_in_pool: int = 0
    node_pool: str = ""
    nodes_available: dict[str, int] = {}  # by datacenter
    class_filtered: dict[str, int] = {}
    constraint_filtered: dict[str, int] = {}
    class_exhausted: dict[str, int] = {}
    dimension_exhausted: dict[str, int] = {}
    quota_exhausted: tuple[str, ...] = ()
    allocation_time: int = 0  # not measured, but strict clients need the field
    coalesced_failures: int = 0  # further placements that failed for the same reasons
    scores: tuple[NodeScore, ...] = msgspec.field(name="ScoreMetaData", default=())


class PlacedMetric(AllocMetric, frozen=True, kw_only=True, omit_defaults=True):
    """The metrics that an allocation keeps, most of whose fields are empty."""
