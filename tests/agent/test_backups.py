"""The snapshots that a server keeps by itself."""

import stat
from types import SimpleNamespace

import pytest

from steppe.agent import backups
from steppe.model.errors import Unavailable
from steppe.model.time import HOUR
from tests.live import wait_for


def kept(directory):
    return [each.state_index for each in backups.backups_in(directory)]


def test_a_server_keeps_a_private_snapshot_that_restores(start_agent):
    server = start_agent(client=False, config='server { snapshot_interval = "200ms" }')
    index = server.put("/v1/var/db", {"Items": {"password": "hunter2"}})["ModifyIndex"]
    directory = server.data_dir / "snapshots"
    wait_for(lambda: max(kept(directory), default=0) >= index, "a snapshot")
    file = backups.backups_in(directory)[-1].path
    assert [stat.S_IMODE(each.stat().st_mode) for each in (directory, file)] == [0o700, 0o600]

    other = start_agent("other", client=False)
    other.cli("operator", "snapshot", "restore", file)
    assert other.get("/v1/var/db")["Items"] == {"password": "hunter2"}


def test_the_oldest_go_but_not_those_of_a_lost_state_or_an_operators_own(tmp_path):
    (tmp_path / "mine.snap").touch()
    for hour, index in enumerate([800, 900, 1000]):
        backups.store(tmp_path, b"", index, hour * HOUR, retain=2)
    assert kept(tmp_path) == [900, 1000]
    for hour, index in enumerate([1, 2, 3], start=3):
        backups.store(tmp_path, b"", index, hour * HOUR, retain=2)
    assert kept(tmp_path) == [900, 1000, 2, 3]
    assert (tmp_path / "mine.snap").exists()


def test_none_takes_the_last_of_the_disk(tmp_path, monkeypatch):
    backups.store(tmp_path, b"", 1, 0, retain=1)
    monkeypatch.setattr(backups.shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    with pytest.raises(Unavailable, match="nearly full"):
        backups.store(tmp_path, b"", 2, HOUR, retain=1)
    assert kept(tmp_path) == [1]
