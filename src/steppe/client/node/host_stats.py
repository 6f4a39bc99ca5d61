"""How busy and how full this machine is."""

import contextlib
import os
import time
from pathlib import Path

import psutil

from steppe.model.stats import HostCpu, HostDisk, HostMemory, HostStats

_WINDOW_SECONDS = 0.25
_ASSUMED_MHZ = 1000  # some virtual and ARM machines do not say


def measure_host(alloc_dir: Path) -> HostStats:
    """Blocks for a quarter of a second while it watches the CPU: call it in a thread."""
    before = psutil.cpu_times(percpu=True)
    time.sleep(_WINDOW_SECONDS)
    cpus = tuple(
        _cpu(f"cpu{number}", then._asdict(), now._asdict())
        for number, (then, now) in enumerate(zip(before, psutil.cpu_times(True), strict=False))
    )
    memory = psutil.virtual_memory()
    return HostStats(
        memory=HostMemory(
            total=memory.total, available=memory.available, used=memory.used, free=memory.free
        ),
        cpu=cpus,
        disk_stats=_disks(),
        alloc_dir_stats=measure_disk(alloc_dir),
        cpu_ticks_consumed=sum(cpu.total_percent for cpu in cpus) / 100 * core_mhz(),
        uptime=int(time.clock_gettime(time.CLOCK_BOOTTIME)),
        timestamp=time.time_ns(),
    )


def measure_disk(directory: Path) -> HostDisk:
    """The file system that holds the directory, or will once it is made."""
    place = directory.resolve()
    existing = next(path for path in (place, *place.parents) if path.exists())
    mounts = {mount.mountpoint: mount.device for mount in psutil.disk_partitions(all=True)}
    mountpoint = next((str(p) for p in (existing, *existing.parents) if str(p) in mounts), "/")
    return _disk(mounts.get(mountpoint, ""), mountpoint, os.statvfs(existing))


def core_mhz() -> int:
    frequency = psutil.cpu_freq()
    return int(frequency.max or frequency.current if frequency else 0) or _ASSUMED_MHZ


def _cpu(name: str, then: dict[str, float], now: dict[str, float]) -> HostCpu:
    # Time spent in guests is already counted as the user's.
    spent = {mode: max(now[mode] - then[mode], 0) for mode in now if not mode.startswith("guest")}
    total, idle = sum(spent.values()), spent["idle"] + spent["iowait"]
    busy = _percent(total - idle, total)
    return HostCpu(
        cpu=name,
        user=_percent(spent["user"], total),
        system=_percent(spent["system"], total),
        idle=100 - busy,
        total_percent=busy,
    )


def _disks() -> tuple[HostDisk, ...]:
    disks = []
    for mount in psutil.disk_partitions():
        with contextlib.suppress(OSError):  # out of this user's reach
            disks.append(_disk(mount.device, mount.mountpoint, os.statvfs(mount.mountpoint)))
    return tuple(disks)


def _disk(device: str, mountpoint: str, status: os.statvfs_result) -> HostDisk:
    used = (status.f_blocks - status.f_bfree) * status.f_frsize
    available = status.f_bavail * status.f_frsize
    return HostDisk(
        device=device,
        mountpoint=mountpoint,
        size=status.f_blocks * status.f_frsize,
        used=used,
        available=available,
        used_percent=_percent(used, used + available),
        inodes_used_percent=_percent(status.f_files - status.f_ffree, status.f_files),
    )


def _percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0
