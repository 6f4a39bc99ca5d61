"""The snapshots that a server keeps by itself, in its data directory."""

import asyncio
import logging
import re
import shutil
from pathlib import Path
from typing import NamedTuple, NoReturn

from steppe.agent import data_dir
from steppe.model.errors import SteppeError, Unavailable, os_errors
from steppe.model.time import MINUTE, SECOND, Instant, to_datetime
from steppe.server import snapshots
from steppe.server.server import Server
from steppe.state import archive
from steppe.supervisor import durable

log = logging.getLogger(__name__)

DIRECTORY = "snapshots"

_NAME = re.compile(r"\d{8}T\d{6}Z-(\d+)\.snap")
_FIRST_DELAY = 5 * MINUTE  # short of the interval, or frequent restarts would leave none
_SPARE_BYTES = 256 * 2**20  # a snapshot must not take the room that the state needs


class Backup(NamedTuple):
    path: Path
    state_index: int


async def keep_backups(server: Server, directory: Path) -> NoReturn:
    """Save a snapshot at each interval in which the state has changed."""
    interval = server.config.snapshot_interval
    pause = min(interval, _FIRST_DELAY)
    while True:
        await asyncio.sleep(pause / SECOND)
        pause = interval
        try:
            with os_errors(f"write to {directory}"):
                await _save_if_changed(server, directory)
        except SteppeError as error:
            log.error("no snapshot was kept: %s", error)


async def _save_if_changed(server: Server, directory: Path) -> None:
    state, now = server.state, server.store.clock()
    index, earlier = state.index, backups_in(directory)
    if earlier and earlier[-1].state_index == index:
        return
    tables = snapshots.capture(state, server.keyring)
    packed = await asyncio.to_thread(archive.pack, tables, index, now, state.format)
    retain = server.config.snapshot_retain
    await asyncio.to_thread(store, directory, packed, index, now, retain=retain)


def store(directory: Path, packed: bytes, index: int, now: Instant, *, retain: int) -> None:
    """Write the snapshot, and then delete the oldest beyond `retain`."""
    data_dir.make_private(directory)
    if shutil.disk_usage(directory).free < len(packed) + _SPARE_BYTES:
        raise Unavailable(f"the disk of {directory} is nearly full")
    durable.write(directory / f"{to_datetime(now):%Y%m%dT%H%M%SZ}-{index}.snap", packed)
    # One with a higher index is of a state that this server has lost, and may be its only copy.
    own = [each for each in backups_in(directory) if each.state_index <= index]
    for each in own[:-retain]:
        each.path.unlink()


def backups_in(directory: Path) -> list[Backup]:
    """Oldest first."""
    named = ((path, _NAME.fullmatch(path.name)) for path in sorted(directory.glob("*.snap")))
    return [Backup(path, int(match[1])) for path, match in named if match]
