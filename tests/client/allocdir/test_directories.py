"""An allocation's directory, from creation to removal."""

import asyncio
import shutil
import stat
import subprocess

import pytest

from steppe.client.allocdir import directories as module
from steppe.client.allocdir.directories import AllocDirectories
from steppe.model.errors import Forbidden, Invalid, Unavailable


@pytest.fixture
def unmounted(tmp_path, monkeypatch):
    """As an agent without root has them."""
    monkeypatch.setattr(module, "_mount", lambda *_: False)
    (tmp_path / "memory").mkdir()
    return AllocDirectories(tmp_path / "allocs", tmp_path / "memory")


@pytest.fixture
def mounted(tmp_path):
    directories = AllocDirectories(tmp_path / "with space", tmp_path)
    if directories.create_task("a1", "web", secrets_mb=2).secrets.is_symlink():
        pytest.skip("needs root, to mount a tmpfs")
    yield directories
    asyncio.run(directories.remove("a1"))


def test_the_layout_is_nomads_and_is_mended_without_loss(unmounted):
    assert not unmounted.exists("a1")
    task = unmounted.create_task("a1", "web")
    (task.local / "kept").write_text("data")
    task.logs.rmdir()
    task.logs.symlink_to("/")
    unmounted.create_task("a1", "web")
    root = unmounted.tree("a1").root
    assert sorted(str(path.relative_to(root)) for path in root.glob("*/*")) == [
        "alloc/data", "alloc/logs", "alloc/tmp",
        "web/local", "web/private", "web/secrets", "web/tmp",
    ]  # fmt: skip
    assert not task.logs.is_symlink() and (task.local / "kept").read_text() == "data"
    assert unmounted.exists("a1") and unmounted.allocations() == ["a1"]


@pytest.mark.parametrize("name", ["", "..", "a/b", "alloc"])
def test_a_task_cannot_be_named_out_of_its_place(unmounted, name):
    with pytest.raises(Invalid):
        unmounted.create_task("a1", name)


def test_without_root_secrets_are_in_memory_again_after_a_reboot(unmounted, caplog):
    caplog.set_level("INFO")
    task, memory = unmounted.create_task("a1", "web"), unmounted.tree("a1").memory
    shutil.rmtree(memory)
    unmounted.create_task("a1", "web")
    unmounted.write("a1", "web/secrets/key", b"hush")
    assert (memory / "web/key").read_bytes() == (task.secrets / "key").read_bytes() == b"hush"
    assert not memory.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)
    assert caplog.text.count("cannot mount a tmpfs") == 1


def test_secrets_are_a_tmpfs_again_after_a_reboot(mounted):
    secrets = mounted.of_task("a1", "web").secrets
    mounted.write("a1", "web/secrets/key", b"hush")
    mounted.create_task("a1", "web")
    assert (secrets / "key").read_bytes() == b"hush"
    assert shutil.disk_usage(secrets).total == 2 * 2**20
    mounted.drop_secrets("a1")
    assert not secrets.is_mount() and not any(secrets.iterdir())
    assert mounted.create_task("a1", "web").secrets.is_mount()


@pytest.mark.parametrize("place", ["web", "alloc/moved"])
def test_secrets_are_dropped_wherever_a_task_has_put_them(mounted, place):
    root = mounted.tree("a1").root
    (root / "web").rename(root / place)
    assert (root / place / "secrets").is_mount()
    mounted.drop_secrets("a1", ["web"])
    assert not (root / place / "secrets").is_mount()


def test_a_link_does_not_drop_the_secrets_of_another_allocation(mounted):
    mounted.create("a2")
    mounted.of_task("a2", "web").task.symlink_to(mounted.of_task("a1", "web").task)
    mounted.drop_secrets("a2", ["web"])
    assert mounted.of_task("a1", "web").secrets.is_mount()


def test_removal_spares_what_is_mounted_inside(mounted, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "precious").touch()
    local = mounted.of_task("a1", "web").local
    subprocess.run(["mount", "--bind", data, local], check=True)
    try:
        with pytest.raises(Unavailable, match="unmount"):
            asyncio.run(mounted.remove("a1"))
    finally:
        subprocess.run(["umount", local], check=True)
    assert (data / "precious").exists()


def test_write_replaces_a_file_and_makes_its_parents(unmounted):
    local = unmounted.create_task("a1", "web").local
    for data in (b"old", b"new"):
        unmounted.write("a1", "web/local/a/b/file", data, 0o640)
    (file,) = (local / "a/b").iterdir()
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", 0o640)
    with pytest.raises(Invalid, match="directory"):
        unmounted.write("a1", "web/local/a/b", b"")
    assert [path.name for path in (local / "a").iterdir()] == ["b"]


@pytest.mark.parametrize("path", ["../../outside/new", "web/local/folder/new", "web/local/file"])
def test_write_stays_inside(unmounted, tmp_path, path):
    (outside := tmp_path / "outside").mkdir()
    local = unmounted.create_task("a1", "web").local
    (local / "folder").symlink_to(outside)
    (local / "file").symlink_to("../../../../outside/new")
    with pytest.raises(Forbidden):
        unmounted.write("a1", path, b"data")
    assert not any(outside.iterdir())


def test_removal_takes_everything_and_may_be_repeated(unmounted, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    local = unmounted.create_task("a1", "web").local
    unmounted.write("a1", "web/local/locked/file", b"")
    (local / "locked").chmod(0o500)
    (local / "link").symlink_to(kept)
    for _ in range(2):
        asyncio.run(unmounted.remove("a1"))
    assert not any(path.exists() for path in unmounted.tree("a1")[:2])
    assert kept.exists()


def test_a_path_that_a_job_chose_does_not_reach_another_tasks_secrets(unmounted):
    web, proxy = (unmounted.create_task("a1", name) for name in ("web", "proxy"))
    (proxy.secrets / "key").write_text("private")
    (web.local / "link").symlink_to("../../proxy/secrets")
    for path in ("web/../proxy/secrets/key", "web/local/link/key", "proxy/secrets"):
        with pytest.raises(Forbidden, match="secrets of another task"):
            unmounted.write("a1", path, b"planted", task="web")
        with pytest.raises(Forbidden, match="secrets of another task"):
            unmounted.read("a1", path, 100, task="web")
    unmounted.write("a1", "web/secrets/own", b"mine", task="web")
    assert (web.secrets / "own").read_text() == "mine"
    assert (proxy.secrets / "key").read_text() == "private"


def test_only_a_mounted_file_is_overwritten_in_place(unmounted):
    file = unmounted.create_task("a1", "web").local / "conf"
    unmounted.write("a1", "web/local/conf", b"the first", 0o444, mounted=[file])
    with file.open("rb", buffering=0) as held:
        unmounted.write("a1", "web/local/conf", b"second", 0o440, mounted=[file])
        assert stat.S_IMODE(file.stat().st_mode) == 0o440
        unmounted.write("a1", "web/local/conf", b"third", mounted=[file.parent])
        assert (held.read(), file.read_bytes()) == (b"second", b"third")
    (other := file.with_name("other")).hardlink_to(file)
    unmounted.write("a1", "web/local/conf", b"fourth", mounted=[file])
    assert other.read_bytes() == b"third"
