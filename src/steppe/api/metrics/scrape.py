"""Everything that one request is told. It is gathered on the event loop, and read off it."""

import asyncio
import copy
import socket
import time
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

from steppe.api.context import Context
from steppe.api.metrics.cluster import Cluster, of_any_server
from steppe.api.metrics.process import of_process
from steppe.api.metrics.readings import Labels, Reader, Reading
from steppe.base import meters


class Metered(NamedTuple):
    name: str
    labels: Labels
    number: int  # of values since the agent started
    sum: float
    interval: meters.Interval | None
    recent: list[float]  # sorted


class Scrape(NamedTuple):
    readings: Iterator[Reading]  # computed as they are read
    counters: list[Metered]
    samples: list[Metered]


async def scrape(context: Context, reader: Reader) -> Scrape:
    telemetry, settings = context.telemetry, context.telemetry.settings
    sources: list[Iterable[Reading]] = [of_process(telemetry.gc_pause_ns, len(asyncio.all_tasks()))]
    if client := context.client:
        from steppe.api.metrics.node import ThisNode, measure  # a server alone has no use for it

        sources.append(ThisNode(client, await measure(client, telemetry), settings, reader))
    if server := context.server:
        sources.append(list(of_any_server(server)))
        if server.leadership.is_leader:
            sources.append(Cluster(server, settings, reader))

    host = context.agent.name if settings.use_node_name else socket.gethostname()
    common, admits = {} if settings.disable_hostname else {"host": host}, cache(settings.admits)
    readings = (
        Reading(name, value, labels | common, only_rises)
        for name, value, labels, only_rises in chain(*sources, _withheld(reader))
        if admits(name)
    )
    counters, samples = (
        [_metered(key, meter, common) for key, meter in each.items() if admits(key[0])]
        for each in (meters.counters, meters.samples)
    )
    return Scrape(readings, counters, samples)


def _withheld(reader: Reader) -> Iterator[Reading]:
    yield Reading("steppe.metrics.jobs_withheld", len(reader.withheld))


def _metered(key: meters.Key, meter: meters.Meter, common: Labels) -> Metered:
    (name, labels), now = key, time.monotonic()
    interval, recent = copy.copy(meter.interval(now)), meter.recent(now)
    return Metered(name, dict(labels) | common, meter.count, meter.sum, interval, recent)
