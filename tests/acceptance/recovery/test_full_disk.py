"""A data directory on a real file system that fills up."""

import contextlib
import os
import signal
import subprocess

import pytest

from steppe.model.errors import Unavailable
from steppe.state import migrations
from steppe.state.sqlite import SqliteJournal
from tests.acceptance.harness import ApiError, pids
from tests.acceptance.partitions import job, with_pids
from tests.upgrade.namespaces import descriptions, entry
from tests.upgrade.planted import NEXT_FORMAT, plant_migration


@pytest.fixture
def disk(lab):
    (path := lab.root / "n1").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", path], check=True)
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def fill(file):
    with contextlib.suppress(OSError), file.open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def test_a_full_disk_refuses_the_write_and_loses_nothing(lab, disk):
    agent = lab.agent(client_config="disk_total_mb = 10000")
    agent.submit(job())
    web = with_pids(*agent.running("web"))

    fill(disk / "filler")
    with pytest.raises(ApiError, match=r"HTTP 503: .*disk is full"):
        agent.submit(job().replace('"web"', '"refused"'))
    assert [each["ID"] for each in agent.api.get("/v1/jobs")] == ["web"]

    (disk / "filler").unlink()
    agent.submit(job().replace('"web"', '"later"'))
    agent.running("later")
    agent.restart(signal.SIGKILL)
    assert [each["ID"] for each in agent.api.get("/v1/jobs")] == ["later", "web"]
    assert pids(web) == web["pids"]


async def test_a_migration_without_room_leaves_the_old_state_usable(disk, monkeypatch):
    texts = [f"{number} {'x' * 1000}" for number in range(1000)]
    with contextlib.closing(SqliteJournal(disk / "steppe.db")) as earlier:
        await earlier.append([entry(str(number), text) for number, text in enumerate(texts)])
    plant_migration(monkeypatch)
    refusals = set()
    with contextlib.closing(SqliteJournal(disk / "steppe.db")) as journal:
        fill(filler := disk / "filler")
        while journal.format != NEXT_FORMAT:
            os.truncate(filler, filler.stat().st_size - 200_000)
            try:
                await migrations.migrate(journal, NEXT_FORMAT)
            except Unavailable as error:
                refusals.add(" ".join(str(error).split()[:2]))
            await journal.append([entry("0", f"new {texts[0]}")])
            assert descriptions(journal.load()) == [f"new {each}" for each in texts]
    assert refusals == {"cannot keep", "cannot migrate"}
