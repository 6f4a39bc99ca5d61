import gzip
import tarfile

import pytest

from steppe.artifacts.archives import format_of, unpack, zstd
from steppe.artifacts.settings import ArtifactSettings
from steppe.model.errors import Invalid
from tests.artifacts.site import entry, files_in, link, tar, zipped

NAMES = ("bin/run", "Größe.txt")
ARCHIVES = {
    "a.tar": tar(*NAMES),
    "a.tgz": tar(*NAMES, compression="gz"),
    "a.tar.gz": tar(*NAMES, compression="gz"),
    "a.tar.bz2": tar(*NAMES, compression="bz2"),
    "a.txz": tar(*NAMES, compression="xz"),
    "a.tar.zst": zstd.compress(tar(*NAMES)),
    "a.zip": zipped(*NAMES),
}
REFUSED = {  # the archive, and the cause
    "climbs.tar": (tar("../outside/new"), "escapes"),
    "climbs.zip": (zipped("a/../../outside/new"), "escapes"),
    "backslashes.zip": (zipped("..\\outside\\new"), "escapes"),
    "through a link.tar": (tar(link("a", "../outside"), "a/new"), "clashes"),
    "link in a link.tar": (tar(link("a", "../outside"), link("a/new", "x")), "clashes"),
    "hard link.tar": (tar(entry("a", tarfile.LNKTYPE, "../outside/marker")), "escapes"),
    "hard link through a link.tar": (
        tar(link("a", "../outside"), entry("b", tarfile.LNKTYPE, "a/marker")),
        "clashes",
    ),
    "pipe.tar": (tar(entry("a", tarfile.FIFOTYPE)), "device or a pipe"),
    "many.tar": (tar(*map(str, range(11))), "decompression_file_count_limit"),
    "bomb.gz": (gzip.compress(bytes(2000)), "decompression_size_limit"),
    "deep.zip": (zipped("a/" * 101 + "b"), "directories deep"),
    "page.zip": (b"<html>", "cannot be unpacked as zip"),
    "page.tar.bz2": (b"<html>", "cannot be unpacked as tar.bz2"),
    "cut short.tgz": (ARCHIVES["a.tgz"][:-6], "cannot be unpacked"),
    "damaged header.tar": (tar("a", "b").replace(b"b\0", b"c\0", 1), "cannot be unpacked"),
}


@pytest.fixture
def unpacked(tmp_path):
    def run(name, content):
        (archive := tmp_path / "archive").write_bytes(content)
        packing, target = format_of(name, ""), tmp_path / "target"
        if packing.container:
            target.mkdir()
        limits = ArtifactSettings(decompression_file_count_limit=10, decompression_size_limit="1kB")
        unpack(archive, packing, target, limits)
        return target

    return run


@pytest.mark.parametrize("name", ARCHIVES)
def test_each_kind_of_archive_is_unpacked(unpacked, name):
    assert files_in(unpacked(name, ARCHIVES[name])) == {each: each for each in NAMES}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_archive_is_refused_and_touches_nothing_outside(unpacked, tmp_path, name):
    (outside := tmp_path / "outside").mkdir()
    (outside / "marker").write_text("kept")
    with pytest.raises(Invalid, match=REFUSED[name][1]):
        unpacked(name, REFUSED[name][0])
    assert [(each.name, each.stat().st_nlink) for each in outside.iterdir()] == [("marker", 1)]


def test_an_absolute_name_is_refused(unpacked, tmp_path):
    with pytest.raises(Invalid, match="escapes"):
        unpacked("a.tar", tar(f"{tmp_path}/new"))


def test_modes_and_links_are_kept_but_no_setuid(unpacked):
    members = entry("run", mode=0o4755), link("soft", "run"), entry("hard", tarfile.LNKTYPE, "run")
    target = unpacked("a.tar", tar(entry("sealed", tarfile.DIRTYPE, mode=0o555), *members))
    assert (target / "run").stat().st_mode & 0o7777 == 0o755
    assert (target / "sealed").stat().st_mode & 0o7777 == 0o755
    assert (target / "soft").is_symlink() and (target / "hard").samefile(target / "soft")
