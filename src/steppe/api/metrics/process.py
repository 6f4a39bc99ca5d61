"""Metrics of the agent's own process."""

import gc
import resource
import sys
from collections.abc import Iterator

import psutil

from steppe import __version__
from steppe.api.metrics.points import MetricPoint


def of_process(gc_pause_ns: int, coroutines: int) -> Iterator[MetricPoint]:
    process = psutil.Process()
    memory = process.memory_info()
    descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield MetricPoint("nomad.runtime.sys_bytes", memory.rss)
    yield MetricPoint("nomad.runtime.alloc_bytes", memory.rss - memory.shared)
    yield MetricPoint("nomad.runtime.heap_objects", sys.getallocatedblocks())
    yield MetricPoint("nomad.runtime.total_gc_runs", sum(g["collections"] for g in gc.get_stats()))
    yield MetricPoint("nomad.runtime.total_gc_pause_ns", gc_pause_ns)
    yield MetricPoint("steppe.build", 1, {"version": __version__})
    yield MetricPoint("steppe.process.memory_bytes", memory.rss)
    yield MetricPoint("steppe.process.descriptors", process.num_fds())
    yield MetricPoint("steppe.process.descriptor_limit", descriptor_limit)
    yield MetricPoint("steppe.process.threads", process.num_threads())
    yield MetricPoint("steppe.process.coroutines", coroutines)
