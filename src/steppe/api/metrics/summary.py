"""Rendering a scrape in Nomad's JSON format."""

import time
from collections.abc import Iterable
from operator import itemgetter

from steppe.api.metrics.scrape import MeterSnapshot, Scrape
from steppe.base.meters import INTERVAL_SECONDS


def summary(scrape: Scrape) -> dict[str, object]:
    points = sorted(scrape.points, key=itemgetter(0))
    return {
        "Timestamp": time.strftime("%Y-%m-%d %H:%M:%S +0000 UTC", time.gmtime()),
        "Gauges": [{"Name": r.name, "Value": r.value, "Labels": r.labels} for r in points],
        "PrecisionGauges": [],
        "Points": [],
        "Counters": _intervals(scrape.counters),
        "Samples": _intervals(scrape.samples),
    }


def _intervals(meters: Iterable[MeterSnapshot]) -> list[dict[str, object]]:
    return [
        {
            "Name": meter.name,
            "Count": interval.count,
            "Rate": interval.sum / INTERVAL_SECONDS,
            "Sum": interval.sum,
            "Min": interval.least,
            "Max": interval.greatest,
            "Mean": interval.sum / interval.count,
            "Stddev": interval.deviation,
            "Labels": meter.labels,
        }
        for meter in sorted(meters, key=itemgetter(0))
        if (interval := meter.interval)
    ]
