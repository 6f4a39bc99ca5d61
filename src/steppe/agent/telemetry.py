"""Reading the `telemetry` block."""

from typing import Any

from steppe.agent.settings import Settings, boolean, duration, texts
from steppe.api.telemetry import TelemetrySettings


def read_telemetry(block: Settings) -> TelemetrySettings:
    given = block.pick(
        prometheus_metrics=boolean,
        publish_node_metrics=boolean,
        publish_allocation_metrics=boolean,
        collection_interval=duration,
        disable_hostname=boolean,
        use_node_name=boolean,
        disable_dispatched_job_summary_metrics=boolean,
        include_alloc_metadata_in_metrics=boolean,
        allowed_metadata_keys_in_metrics=texts,
        filter_default=boolean,
        prefix_filter=_prefixes,
    )
    return TelemetrySettings(**given)


def _prefixes(value: Any) -> tuple[str, ...]:
    for rule in (rules := texts(value)):
        if not rule.startswith(("+", "-")):
            raise ValueError(f'write "+{rule}" to keep these metrics, or "-{rule}" to drop them')
    return rules
