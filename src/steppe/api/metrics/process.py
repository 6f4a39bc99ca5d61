"""The agent's own process."""

import gc
import resource
import sys
from collections.abc import Iterator

import psutil

from steppe import __version__
from steppe.api.metrics.readings import Reading


def of_process(gc_pause_ns: int, coroutines: int) -> Iterator[Reading]:
    process = psutil.Process()
    memory = process.memory_info()
    descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield Reading("nomad.runtime.sys_bytes", memory.rss)
    yield Reading("nomad.runtime.alloc_bytes", memory.rss - memory.shared)
    yield Reading("nomad.runtime.heap_objects", sys.getallocatedblocks())
    yield Reading("nomad.runtime.total_gc_runs", sum(g["collections"] for g in gc.get_stats()))
    yield Reading("nomad.runtime.total_gc_pause_ns", gc_pause_ns)
    yield Reading("steppe.build", 1, {"version": __version__})
    yield Reading("steppe.process.memory_bytes", memory.rss)
    yield Reading("steppe.process.descriptors", process.num_fds())
    yield Reading("steppe.process.descriptor_limit", descriptor_limit)
    yield Reading("steppe.process.threads", process.num_threads())
    yield Reading("steppe.process.coroutines", coroutines)
