"""An agent's `telemetry` settings, and the measurements that it takes in the background."""

import asyncio
import gc
import time
from dataclasses import dataclass
from typing import NoReturn

from steppe.base import meters
from steppe.base.loops import retry_forever
from steppe.model.stats import AllocUsage, HostStats
from steppe.model.time import SECOND, Duration

_LAG_PROBE_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class TelemetrySettings:
    prometheus_metrics: bool = True
    publish_node_metrics: bool = False
    publish_allocation_metrics: bool = False
    collection_interval: Duration = SECOND
    disable_hostname: bool = False
    use_node_name: bool = False
    disable_dispatched_job_summary_metrics: bool = False
    include_alloc_metadata_in_metrics: bool = False
    allowed_metadata_keys_in_metrics: tuple[str, ...] = ()
    filter_default: bool = True
    prefix_filter: tuple[str, ...] = ()  # each begins with + or -

    def publishes(self, name: str) -> bool:
        """Whether `prefix_filter` keeps a metric. The longest match decides, and "-" wins a tie."""
        fitting = (each for each in self.prefix_filter if name.startswith(each[1:]))
        rule = max(fitting, key=lambda each: (len(each), each[0] == "-"), default=None)
        return rule[0] == "+" if rule else self.filter_default


@dataclass(frozen=True)
class NodeMeasurement:
    """A node's host and task usage. It is slow to take, so scrapes share it for a while."""

    host: HostStats | None
    allocations: dict[str, AllocUsage]
    taken: float  # by the monotonic clock


class Telemetry:
    """What metrics keep between scrapes: settings, GC pause time and the latest measurement."""

    def __init__(self, settings: TelemetrySettings | None = None) -> None:
        self.settings = settings or TelemetrySettings()
        self.gc_pause_ns = 0
        self.measuring = asyncio.Lock()
        self.measurement: NodeMeasurement | None = None
        self._gc_began = 0

    async def run(self) -> NoReturn:
        gc.callbacks.append(self._time_collection)
        try:
            await retry_forever("telemetry", _sample_lag)
        finally:
            gc.callbacks.remove(self._time_collection)

    def _time_collection(self, phase: str, _: dict[str, int]) -> None:
        if phase == "start":
            self._gc_began = time.monotonic_ns()
        else:
            self.gc_pause_ns += time.monotonic_ns() - self._gc_began


async def _sample_lag() -> NoReturn:
    """Record how late a timer fires, which shows how busy the event loop is."""
    while True:
        due = time.monotonic() + _LAG_PROBE_SECONDS
        await asyncio.sleep(_LAG_PROBE_SECONDS)
        meters.sample("steppe.loop.lag_ms", max(time.monotonic() - due, 0) * 1000)
