"""Reading an allocation's files and logs."""

import asyncio
import contextlib
import os
import shutil

import pytest

from steppe.client.allocdir.confinement import locate
from steppe.client.allocdir.directories import AllocDirectories
from steppe.client.allocdir.files import answer_files
from steppe.client.allocdir.logs import answer_logs
from steppe.model.errors import Forbidden, Invalid, NotFound
from steppe.protocol.calls import Chunk, Done, ListFiles, ReadFile, ReadLogs, Started, StatFile
from steppe.protocol.channel import ChannelClosed, local_pair
from steppe.supervisor.requests import LogSettings
from steppe.supervisor.rotation import RotatingLog
from tests.drivers.bench import in_event_loop


@pytest.fixture(params=["as this user may", "in a memory directory"])
def tree(tmp_path, request, monkeypatch):
    if request.param == "in a memory directory":
        monkeypatch.setattr("steppe.client.allocdir.directories._mount", lambda *_: False)
    directories = AllocDirectories(tmp_path / "allocs", tmp_path)
    task = directories.create_task("a1", "web")
    (tmp_path / "outside").write_text("not yours")
    (task.secrets / "key").write_text("hush")
    (task.local / "note").write_text("0123456789")
    os.mkfifo(task.local / "fifo")
    links = {
        "inner": "note", "absolute": task.local / "note", "loop": "loop",
        "out": tmp_path / "outside", "up": "../../../..",
        "secret": "../secrets/key", "vault": task.secrets, "real": task.secrets.resolve() / "key",
    }  # fmt: skip
    for name, target in links.items():
        (task.local / name).symlink_to(target)
    yield directories.tree("a1")
    directories.drop_secrets("a1")


class Caller:
    def __init__(self, tree, call):
        self.channel, answering = local_pair()
        self.answering = asyncio.create_task(self._answer(tree, call, answering))

    async def _answer(self, tree, call, channel):
        try:
            await (answer_logs if isinstance(call, ReadLogs) else answer_files)(tree, call, channel)
        finally:
            await channel.close()

    async def rest(self):
        answers = []
        with contextlib.suppress(ChannelClosed):
            while True:
                answers.append(await self.channel.receive())
        await self.answering
        return answers

    async def read(self, count):
        data = b""
        while len(data) < count:
            data += getattr(await self.channel.receive(), "data", b"")
        return data


async def read(tree, call):
    started, *chunks, done = await Caller(tree, call).rest()
    assert (started, done) == (Started(), Done())
    return b"".join(chunk.data for chunk in chunks)


async def entries(tree, call):
    (files,) = await Caller(tree, call).rest()
    return {entry.name: entry for entry in files.entries}


def logs(**fields):
    return ReadLogs(alloc_id="a1", task="web", stream="stdout", **fields)


def writer(tree, max_files):
    return RotatingLog(LogSettings(str(tree.root / "alloc/logs"), "web", max_files, 4), "stdout")


@in_event_loop
async def test_listing_and_stat(tree):
    (odd := tree.root / os.fsdecode(b"alloc/data/caf\xe9")).touch()
    os.utime(odd, (2**40, 2**40))
    assert set(await entries(tree, ListFiles(alloc_id="a1", path="/"))) == {"alloc", "web"}
    assert set(await entries(tree, ListFiles(alloc_id="a1", path="alloc/data"))) == {"caf\ufffd"}
    assert (await entries(tree, ListFiles(alloc_id="a1", path="web")))["secrets"].is_dir
    assert set(await entries(tree, ListFiles(alloc_id="a1", path="web/secrets"))) == {"key"}
    note = (await entries(tree, StatFile(alloc_id="a1", path="web/local/note")))["note"]
    assert (note.size, note.file_mode[:3], note.content_type[:10]) == (10, "-rw", "text/plain")
    fifo = (await entries(tree, StatFile(alloc_id="a1", path="web/local/fifo")))["fifo"]
    assert fifo.file_mode[0] == "p"


@in_event_loop
async def test_reading_parts_of_a_file(tree):
    for path, fields, expected in [
        ("web/local/note", {}, b"0123456789"),
        ("/web//local/./inner", {"offset": 3, "limit": 2}, b"34"),
        ("alloc/../web/local/absolute", {"offset": 3, "origin": "end"}, b"789"),
        ("web/local/note", {"offset": 99, "origin": "end"}, b"0123456789"),
        ("web/local/note", {"offset": 10**30}, b""),
    ]:
        assert await read(tree, ReadFile(alloc_id="a1", path=path, **fields)) == expected


REFUSED = {
    Forbidden: [
        "../../outside", "web/local/out", "web/local/up/outside",
        "web/secrets/key", "web/local/../secrets/./key", "web/private/any",
        "web/local/secret", "web/local/vault/key", "web/local/real",
    ],
    Invalid: ["web", "web/local/fifo", "web/local/loop", "web/local/note/x", "a\0b", "x" * 300],
    NotFound: ["nosuch", "web/nosuch/deeper"],
}  # fmt: skip


@in_event_loop
async def test_what_is_not_given_out(tree):
    for refusal, paths in REFUSED.items():
        for path in paths:
            with pytest.raises(refusal):
                await read(tree, ReadFile(alloc_id="a1", path=path))
    for kind in (ListFiles, StatFile):
        with pytest.raises(Forbidden):
            await entries(tree, kind(alloc_id="a1", path="web/local/up"))


@in_event_loop
async def test_secrets_stay_secret_when_their_task_directory_is_moved(tree):
    (tree.root / "web").rename(tree.root / "alloc/data/moved")
    with pytest.raises(Forbidden):
        await read(tree, ReadFile(alloc_id="a1", path="alloc/data/moved/secrets/key"))


def test_a_directory_swapped_for_a_link_after_the_check_leads_nowhere(tree):
    with locate(tree, "web/local/key") as place:
        (tree.root / "web/local").rename(tree.root / "web/was-local")
        (tree.root / "web/local").symlink_to("secrets")
        assert not os.access(place.name, os.F_OK, dir_fd=place.directory)


@in_event_loop
async def test_following_a_file_tells_of_truncation_and_deletion(tree):
    note = tree.root / (path := "web/local/note")
    caller = Caller(tree, ReadFile(alloc_id="a1", path=path, follow=True))
    assert await caller.read(10) == b"0123456789"
    note.write_text("new")
    assert (await caller.channel.receive()).file_event == "file truncated"
    assert await caller.read(3) == b"new"
    note.unlink()
    assert await caller.rest() == [Chunk(file=path, offset=3, file_event="file deleted"), Done()]


@in_event_loop
async def test_log_offsets_count_across_the_files_that_are_kept(tree):
    with pytest.raises(NotFound, match="has not started"):
        await read(tree, logs())
    writer(tree, max_files=3).write(b"." * 36 + b"0123456789")  # files 9, 10 and 11
    for offset in range(13):
        assert await read(tree, logs(offset=offset)) == b"0123456789"[offset:]
        tail = b"0123456789"[max(0, 10 - offset) :]
        assert await read(tree, logs(offset=offset, origin="end")) == tail


@in_event_loop
async def test_a_link_or_fifo_among_the_logs_is_passed_over(tree):
    directory = tree.root / "alloc/logs"
    (directory / "web.stdout.0").symlink_to("../../web/secrets/key")
    os.mkfifo(directory / "web.stdout.1")
    (directory / "web.stdout.2").write_text("plain")
    assert await read(tree, logs()) == b"plain"


@in_event_loop
async def test_following_logs_crosses_rotations_until_the_caller_hangs_up(tree):
    (log := writer(tree, max_files=5)).write(b"ab")
    caller = Caller(tree, logs(follow=True))
    assert await caller.read(2) == b"ab"
    for data in (b"cdefghijk", b"l", b"mn"):
        log.write(data)
        assert await caller.read(len(data)) == data
    await caller.channel.close()
    with pytest.raises(ChannelClosed):
        await caller.answering


@in_event_loop
async def test_following_logs_ends_when_the_allocation_is_removed(tree):
    writer(tree, max_files=1).write(b"ab")
    caller = Caller(tree, logs(follow=True))
    await caller.read(2)
    AllocDirectories(tree.root.parent, tree.memory.parent).drop_secrets("a1")
    shutil.rmtree(tree.root)
    assert await caller.rest() == [Done()]
