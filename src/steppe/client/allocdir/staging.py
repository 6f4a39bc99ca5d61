"""Files are made ready where no task can reach them, and then moved to where tasks can."""

import asyncio
import contextlib
import errno
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from steppe.client.allocdir.confinement import DIRECTORY, RESERVED, AllocTree, Location, locate
from steppe.drivers.descriptors import closing
from steppe.model.errors import Unavailable
from steppe.supervisor import libc

T = TypeVar("T")


def reserved_directory(tree: AllocTree, name: str, *, in_memory: bool = False) -> Path:
    """A directory that no task can reach. It is removed with the allocation, or its secrets."""
    base = tree.memory if in_memory else tree.root
    for path in (base, base / RESERVED, base / RESERVED / name):
        path.mkdir(0o700, exist_ok=True)
        status = path.lstat()
        if status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH:
            raise Unavailable(f"cannot work in {path}: others can write in it")
    return path


@contextlib.asynccontextmanager
async def workspace(parent: Path) -> AsyncIterator[Path]:
    """A new directory in `parent`, which is first cleared of those that a crash has left."""

    def clear() -> None:
        for each in parent.glob("work-*"):
            shutil.rmtree(each, ignore_errors=True)  # the rest goes with the allocation

    await run_in_thread(clear)
    try:
        yield Path(tempfile.mkdtemp(prefix="work-", dir=parent))
    finally:
        await run_in_thread(clear)


async def run_in_thread(work: Callable[[], T]) -> T:
    """Run the work in a thread. If the caller is cancelled, it still waits for the work to end.

    The thread is its own: a few large artifacts or disks would fill the pool that all jobs share.
    """
    thread = ThreadPoolExecutor(1, "staging")
    running = asyncio.get_running_loop().run_in_executor(thread, work)
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise


def make_durable(tree: AllocTree) -> None:
    """Sync the whole file system, which is far quicker than syncing many files one by one."""
    with closing(os.open(tree.root, DIRECTORY)) as root:
        libc.sync_file_system(root)


class Delivery:
    """Moves a staged file or directory into an allocation, over whatever has the same names."""

    def __init__(self, tree: AllocTree, only: Collection[str] | None = None) -> None:
        self._tree, self._only = tree, only
        self._disk = tree.root.stat().st_dev
        self.in_memory: list[str] = []  # the paths delivered that a reboot would take away

    def deliver(self, staged: Path, path: str) -> None:
        if staged.is_dir():
            self._merge(staged, path)
        elif self._is_wanted(path):
            with locate(self._tree, path, make_parents=True) as place:
                self._move(staged, place.directory, place.name, path)

    def _merge(self, staged: Path, path: str) -> None:
        entries = sorted(staged.iterdir())
        directories = {each for each in entries if stat.S_ISDIR(each.lstat().st_mode)}
        with (
            locate(self._tree, path, make_parents=True) as place,
            _entered(place, like=staged.stat()) as directory,
        ):
            for each in entries:
                if each not in directories and self._is_wanted(inside := f"{path}/{each.name}"):
                    self._move(each, directory, each.name, inside)
        for each in sorted(directories):
            self._merge(each, f"{path}/{each.name}")

    def _is_wanted(self, path: str) -> bool:
        return self._only is None or path in self._only

    def _move(self, staged: Path, directory: int, name: str, path: str) -> None:
        try:
            if name == ".":
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            os.rename(staged, name, dst_dir_fd=directory)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            _copy(staged, directory, name)
        if os.fstat(directory).st_dev != self._disk:
            self.in_memory.append(path)


@contextlib.contextmanager
def _entered(place: Location, like: os.stat_result) -> Iterator[int]:
    """Open the directory, making it if need be. One that exists keeps its owner and mode."""
    is_new = False
    with contextlib.suppress(FileExistsError):
        os.mkdir(place.name, 0o700, dir_fd=place.directory)
        is_new = True
    with closing(os.open(place.name, DIRECTORY, dir_fd=place.directory)) as directory:
        if is_new:
            _imitate(directory, like)
        yield directory


def _copy(staged: Path, directory: int, name: str) -> None:
    draft = f".{uuid.uuid4()}"
    try:
        if staged.is_symlink():
            os.symlink(staged.readlink(), draft, dir_fd=directory)
        else:
            created = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
            with os.fdopen(created, "wb") as copy, staged.open("rb") as original:
                shutil.copyfileobj(original, copy)
                _imitate(created, staged.stat())
        os.rename(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=directory)


def _imitate(descriptor: int, original: os.stat_result) -> None:
    os.fchown(descriptor, original.st_uid, original.st_gid)
    os.fchmod(descriptor, original.st_mode & 0o777)
