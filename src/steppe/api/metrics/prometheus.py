"""Rendering a scrape in Prometheus's text format."""

import math
from collections.abc import Iterable

from prometheus_client import PROCESS_COLLECTOR, Metric, generate_latest

from steppe.api.metrics.points import Labels
from steppe.api.metrics.scrape import MeterSnapshot, Scrape

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_QUANTILES = 0.5, 0.9, 0.99


def exposition(scrape: Scrape) -> bytes:
    families = _Families()
    for name, value, labels, is_cumulative in scrape.points:
        # As a counter its name would end in "_total", which dashboards for Nomad do not expect.
        families.add(name, "unknown" if is_cumulative else "gauge", labels, value)
    for meter in scrape.counters:
        families.add(meter.name, "counter", meter.labels, meter.sum, "_total")
    for meter in scrape.samples:
        for quantile in _QUANTILES:
            labels = meter.labels | {"quantile": str(quantile)}
            families.add(meter.name, "summary", labels, _quantile(meter, quantile))
        families.add(meter.name, "summary", meter.labels, meter.sum, "_sum")
        families.add(meter.name, "summary", meter.labels, meter.number, "_count")
    return generate_latest(families)


class _Families:
    def __init__(self) -> None:
        self._by_name: dict[str, Metric] = {}

    def add(self, name: str, kind: str, labels: Labels, value: float, suffix: str = "") -> None:
        if not (family := self._by_name.get(name)):
            family = self._by_name[name] = Metric(name.replace(".", "_"), name, kind)
        family.add_sample(family.name + suffix, labels, value)

    def collect(self) -> Iterable[Metric]:
        return [*self._by_name.values(), *PROCESS_COLLECTOR.collect()]


def _quantile(meter: MeterSnapshot, quantile: float) -> float:
    return meter.recent[int(quantile * len(meter.recent))] if meter.recent else math.nan
