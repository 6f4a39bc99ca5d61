"""All that a node touches outside itself, in one place, so that a simulation can stand in."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from random import Random, SystemRandom

from steppe.base import disks
from steppe.client.allocdir.directories import AllocDirectories
from steppe.client.allocdir.log_archive import LogArchive
from steppe.client.config import ClientConfig
from steppe.client.node.fingerprint import Fingerprinter
from steppe.client.node.host_stats import measure_disk
from steppe.drivers.catalog import build_drivers
from steppe.drivers.driver import Driver
from steppe.model.errors import Unavailable
from steppe.model.node import DriverInfo, Fingerprint
from steppe.model.stats import HostDisk
from steppe.model.time import Clock
from steppe.network.networks import AllocNetworks
from steppe.protocol.transport import Transport
from steppe.protocol.websocket import Dialer, WebSocketDialer
from steppe.state.journal import Journal, NewerJournal, UnusableJournal
from steppe.state.sqlite import SqliteJournal

STORE_FILE = "node.db"
IDENTITY_FILE = "identity.json"
DRIVERS_DIRECTORY = "drivers"
NETWORKS_DIRECTORY = "networks"
LOGS_DIRECTORY = "logs"


async def _nothing() -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class HostDeps:
    """The clock, disk, drivers and network that a node uses."""

    clock: Clock
    rng: Random
    journal: Journal
    drivers: Mapping[str, Driver]
    directories: AllocDirectories
    dialer: Dialer
    transport: Transport = field(default_factory=Transport)  # for the API on a server's RPC port
    fingerprint: Callable[[ClientConfig, str, dict[str, DriverInfo], dict[str, str]], Fingerprint]
    measure_disk: Callable[[Path], HostDisk]
    is_disk_full: Callable[[Path], bool] = lambda _: False
    identity_file: Path | None = None
    networks: AllocNetworks | None = None
    log_archive: LogArchive | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    release: Callable[[], Awaitable[None]] = _nothing  # when the client stops; tasks run on


@contextlib.contextmanager
def naming_remedy(config: ClientConfig) -> Iterator[None]:
    """Say what to do about a store that cannot be read."""
    try:
        yield
    except NewerJournal:
        raise
    except UnusableJournal as error:
        raise UnusableJournal(
            f"{error}. If the file is damaged, move {config.data_dir / STORE_FILE}* away and start "
            "again: the node keeps its identity, and takes back the tasks that are running"
        ) from error


def real_host(config: ClientConfig, transport: Transport | None = None) -> HostDeps:
    try:
        config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Unavailable(f"cannot create {config.data_dir}: {error.strerror}") from error
    drivers = build_drivers(
        config.plugins, config.data_dir / DRIVERS_DIRECTORY, config.allows_driver
    )
    with naming_remedy(config):
        journal = SqliteJournal(config.data_dir / STORE_FILE)
    transport = transport or Transport()

    async def release() -> None:
        for driver in drivers.values():
            await driver.close()
        journal.close()

    return HostDeps(
        clock=time.time_ns,
        rng=SystemRandom(),
        journal=journal,
        drivers=drivers,
        directories=AllocDirectories(config.allocations_dir),
        dialer=WebSocketDialer(transport, config.join_token),
        transport=transport,
        fingerprint=Fingerprinter(),
        measure_disk=measure_disk,
        is_disk_full=disks.is_full,
        identity_file=config.data_dir / IDENTITY_FILE,
        networks=AllocNetworks(config.data_dir / NETWORKS_DIRECTORY, config.network),
        log_archive=LogArchive(config.data_dir / LOGS_DIRECTORY, time.time_ns),
        env=dict(os.environ),
        release=release,
    )
