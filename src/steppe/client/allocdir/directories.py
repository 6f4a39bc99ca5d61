"""The directories of a node's allocations, laid out as Nomad lays them out.

    ID/alloc/{data,logs,tmp}    shared by the group's tasks
    ID/TASK/{local,private,secrets,tmp}

Inside, most is open to anyone, since a task may run as any user. `ID/` itself is closed to all but
the agent: an isolated task gets its directories as mounts, and any other is let through by user.

Each method checks what is there and makes what is missing, so it is safe before every launch.
"""

import asyncio
import contextlib
import functools
import glob
import hashlib
import logging
import os
import re
import shutil
import stat
import uuid
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from steppe.client.allocdir.confinement import DIRECTORY, SHARED, AllocTree, locate
from steppe.client.allocdir.permissions import close_to_all_but, is_open, let_through
from steppe.drivers.descriptors import closing
from steppe.drivers.driver import TaskDirectories
from steppe.model.errors import Invalid, Unavailable, os_errors
from steppe.supervisor import libc

log = logging.getLogger(__name__)

READING = os.O_RDONLY | os.O_NONBLOCK  # or a pipe in a file's place would hang the reader

_ANYONE = 0o777  # a task may run as any user, and an image's user is not known beforehand
_SHARED_MODES = {"data": _ANYONE, "logs": _ANYONE, "tmp": _ANYONE}
_TASK_MODES = {"local": _ANYONE, "private": 0o700, "tmp": _ANYONE | stat.S_ISVTX}

_MOUNT_SOURCE = "steppe-secrets"
_OCTAL_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")
_REMOVALS_AT_ONCE = 4
_PATHS_KEPT = 256  # in a cache, as each launch asks for the same ones many times


class AllocDirectories:
    """Creates, reads, writes and removes allocations' files. It raises SteppeError, not OSError."""

    def __init__(self, alloc_dir: Path, memory_dir: Path = Path("/dev/shm")) -> None:
        self._base, self._memory_dir = alloc_dir.resolve(), memory_dir
        self._cannot_mount = False
        # A large directory takes minutes, which must not hold up what uses the shared pool.
        self._removals = ThreadPoolExecutor(_REMOVALS_AT_ONCE, "removal")

    def tree(self, alloc_id: str, task: str = "") -> AllocTree:
        return _tree(self._base, self._memory_dir, alloc_id, task)

    def of_task(self, alloc_id: str, task: str) -> TaskDirectories:
        return _task_directories(self.tree(alloc_id).root, task)

    def exists(self, alloc_id: str) -> bool:
        return os.path.isdir(f"{self.tree(alloc_id).root}/{SHARED}")  # noqa: PTH112 - Path is slower

    def has_logs(self, alloc_id: str, task: str) -> bool:
        """Whether the task has a log file, which its first launch creates."""
        return any(self.of_task(alloc_id, task).logs.glob(f"{glob.escape(task)}.stdout.*"))

    def allocations(self) -> list[str]:
        """The ID of every allocation that has a directory."""
        return sorted(shared.parent.name for shared in self._base.glob(f"*/{SHARED}"))

    def create(self, alloc_id: str) -> None:
        root = self.tree(alloc_id).root
        with os_errors(f"create {root}"):
            if not self._base.is_dir():
                self._base.mkdir(parents=True)
                # Only root can run a task as another user, who must then pass through it.
                self._base.chmod(0o711 if os.geteuid() == 0 else 0o700)
            _make(root, 0o700)
            _make_all(root / SHARED, _SHARED_MODES)

    def create_task(self, alloc_id: str, task: str, secrets_mb: int = 0) -> TaskDirectories:
        """Creates the allocation's directory too. `secrets` is empty again after a reboot."""
        self.create(alloc_id)
        directories = self.of_task(alloc_id, task)
        with os_errors(f"create {directories.task}"):
            _make_all(directories.task, _TASK_MODES)
            if directories.secrets.is_symlink() or not _mount(directories.secrets, secrets_mb or 1):
                self._link_to_memory(directories.secrets, self.tree(alloc_id).memory)
        return directories

    def admit(self, alloc_id: str, uid: int, gid: int) -> None:
        """Let a task's user reach the allocation's files by their paths on the host."""
        root, memory, _ = self.tree(alloc_id)
        with os_errors(f"open {root} to user {uid}"):
            let_through(root, uid, gid)
            if self._cannot_mount:
                let_through(memory, uid, gid)

    def close(self, alloc_id: str, users: Collection[tuple[int, int]]) -> None:
        """Close the directories that an earlier release left open, to all but these users."""
        root, memory, _ = self.tree(alloc_id)
        with os_errors(f"close {root} to other users"):
            for directory in filter(is_open, (root, memory)):
                close_to_all_but(directory, users)

    def read(self, alloc_id: str, path: str, limit: int, *, task: str = "") -> bytes:
        """The path starts at the allocation's directory."""
        with locate(self.tree(alloc_id, task), path) as (directory, name, _):
            return read_file(os.open(name, READING | os.O_NOFOLLOW, dir_fd=directory), path, limit)

    def modified_at(self, alloc_id: str, path: str, *, task: str = "") -> int:
        with locate(self.tree(alloc_id, task), path) as (directory, name, _):
            return os.stat(name, dir_fd=directory, follow_symlinks=False).st_mtime_ns

    def write(
        self,
        alloc_id: str,
        path: str,
        data: bytes,
        mode: int = 0o644,
        *,
        owner: tuple[int, int] = (-1, -1),
        durable: bool = False,
        task: str = "",
        mounted: Collection[Path] = (),
    ) -> None:
        """Replace a file in one step. The path starts at the allocation's directory.

        A file that is one of `mounted` is overwritten instead: its mount would keep the old one.
        """
        with locate(self.tree(alloc_id, task), path, make_parents=True) as (directory, name, _):
            if name == ".":
                raise Invalid(f'"{path}" is a directory')
            if mounted and (kept := _open_if_mounted(directory, name, mounted)) is not None:
                _overwrite(kept, data, mode, owner, path)
                return
            if owner == (-1, -1) and os.geteuid() == 0:  # a driver may have given it to the task
                with contextlib.suppress(FileNotFoundError):
                    replaced = os.lstat(name, dir_fd=directory)
                    owner = replaced.st_uid, replaced.st_gid
            draft = f".{uuid.uuid4()}"
            created = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
            try:
                with os.fdopen(created, "wb") as file:
                    file.write(data)
                    file.flush()
                    _give(created, owner, path)
                    os.fchmod(created, mode)
                    if durable:
                        os.fsync(created)
                os.rename(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
            except (OSError, Invalid):
                os.unlink(draft, dir_fd=directory)
                raise
            if durable:
                os.fsync(directory)

    def drop_secrets(self, alloc_id: str, tasks: Collection[str] = ()) -> None:
        """Remove the secrets of an allocation that has ended. Its logs and other files stay.

        Naming all its tasks spares a search of the host's mounts, unless one has been moved.
        """
        root, memory, _ = self.tree(alloc_id)
        with os_errors(f"drop the secrets of {root}"):
            mounts = [str(self.of_task(alloc_id, task).secrets) for task in tasks]
            if not (mounts and all(map(_is_mount_in_place, mounts))):
                mounts = [
                    point for source, point in _mounts_within(root) if source == _MOUNT_SOURCE
                ]
            for mountpoint in mounts:
                libc.unmount(mountpoint)
            _remove_tree(memory)

    async def remove(self, alloc_id: str) -> None:
        await asyncio.get_running_loop().run_in_executor(self._removals, self._remove, alloc_id)

    def _remove(self, alloc_id: str) -> None:
        self.drop_secrets(alloc_id)
        root = self.tree(alloc_id).root
        if mounts := _mounts_within(root):  # what lies there is not ours to delete
            raise Unavailable(f"cannot remove {root}: unmount {mounts[0][1]} first")
        with os_errors(f"remove {root}"):
            _remove_tree(root)

    def _link_to_memory(self, secrets: Path, memory: Path) -> None:
        if not self._cannot_mount:
            self._cannot_mount = True
            log.info(
                "cannot mount a tmpfs without root: each secrets/ is a private directory in %s",
                self._memory_dir,
            )
        _make(memory, 0o700)
        if memory.lstat().st_uid != os.geteuid():
            raise Unavailable(f"cannot keep secrets in {memory}: it belongs to another user")
        _make(target := memory / secrets.parent.name, _ANYONE)
        if not secrets.is_symlink() or secrets.readlink() != target:
            _remove_tree(secrets)
            secrets.symlink_to(target)


def read_file(descriptor: int, path: str, limit: int) -> bytes:
    """Closes the descriptor."""
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise Invalid(f'"{path}" is not a regular file')
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            data = file.read(limit + 1)
    finally:
        os.close(descriptor)
    if len(data) > limit:
        size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
        raise Invalid(f'"{path}" is larger than the limit of {size}')
    return data


def _open_if_mounted(directory: int, name: str, mounted: Collection[Path]) -> int | None:
    """Opens the file for writing. None if it is another, or cannot be written in place."""
    with (
        contextlib.suppress(OSError),  # such as a program that is running
        closing(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)) as handle,
    ):
        file, status = Path(f"/proc/self/fd/{handle}"), os.fstat(handle)
        is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
        if is_plain and any(each.exists() and each.samefile(file) for each in mounted):
            file.chmod(status.st_mode | stat.S_IWUSR)
            return os.open(file, os.O_WRONLY)
    return None


def _overwrite(descriptor: int, data: bytes, mode: int, owner: tuple[int, int], path: str) -> None:
    """Closes the descriptor."""
    with os.fdopen(descriptor, "wb") as file:
        _give(descriptor, owner, path)
        os.fchmod(descriptor, mode)
        if data:  # a full disk must fail before the old content is touched
            os.posix_fallocate(descriptor, 0, len(data))
        file.write(data)
        file.truncate()
        os.fsync(descriptor)


def _give(descriptor: int, owner: tuple[int, int], path: str) -> None:
    if owner == (-1, -1):
        return
    try:
        os.fchown(descriptor, *owner)
    except (OSError, OverflowError):
        raise Invalid(
            f'cannot give "{path}" that uid and gid: they must be valid, and the agent root'
        ) from None


@functools.lru_cache(_PATHS_KEPT)
def _tree(base: Path, memory_dir: Path, alloc_id: str, task: str) -> AllocTree:
    root = base / _file_name(alloc_id)
    digest = hashlib.sha256(bytes(root)).hexdigest()[:24]
    return AllocTree(root, memory_dir / f"steppe-{digest}", task)


@functools.lru_cache(_PATHS_KEPT)
def _task_directories(root: Path, task: str) -> TaskDirectories:
    own, shared = root / _file_name(task), root / SHARED
    return TaskDirectories(
        task=own, shared=shared, local=own / "local", secrets=own / "secrets", logs=shared / "logs"
    )


def _file_name(name: str) -> str:
    if name in ("", ".", "..", SHARED) or "/" in name or "\0" in name:
        raise Invalid(f'"{name}" cannot be the name of a directory')
    return name


def _make(path: Path | str, mode: int) -> None:
    """Make the directory, replacing any link or file that a task has left under its name."""
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            return
        Path(path).unlink()
    os.mkdir(path, 0o700)  # noqa: PTH102 - making the Path would cost as much as the directory
    with closing(os.open(path, DIRECTORY)) as directory:
        os.fchmod(directory, mode)  # in spite of the umask


def _make_all(parent: Path, modes: dict[str, int]) -> None:
    _make(parent, _ANYONE)
    for name, mode in modes.items():
        _make(f"{parent}/{name}", mode)


def _mount(secrets: Path, size_mb: int) -> bool:
    """False if this process may not mount."""
    _make(secrets, _ANYONE)
    if secrets.lstat().st_dev != secrets.parent.stat().st_dev:  # `ismount` resolves the whole path
        return True
    with closing(os.open(secrets, DIRECTORY)) as directory, contextlib.suppress(PermissionError):
        target = f"/proc/self/fd/{directory}"  # the name might become a link meanwhile
        flags = libc.NOSUID | libc.NODEV | libc.NOEXEC
        libc.mount(_MOUNT_SOURCE, target, flags, "tmpfs", f"size={size_mb}m,mode=777")
        return True
    return False


def _is_mount_in_place(path: str) -> bool:
    return os.path.ismount(path) and os.path.realpath(path) == path


def _mounts_within(root: Path) -> list[tuple[str, str]]:
    """Sources and mount points. There is a mount for each task, so few lines are parsed."""
    table, prefix = Path("/proc/self/mounts").read_bytes(), os.fsencode(f"{root}/")
    hint = re.split(rb"[\s\\#]", prefix)[-1]  # the table escapes those
    mounts = (line.split(b" ") for line in table.split(b"\n") if hint in line)
    found = ((_unescaped(source), _unescaped(point)) for source, point, *_ in mounts)
    return [(source, point) for source, point in found if point.startswith(f"{root}/")]


def _unescaped(field: bytes) -> str:
    return os.fsdecode(_OCTAL_ESCAPE.sub(lambda digits: bytes([int(digits[1], 8)]), field))


def _remove_tree(path: Path) -> None:
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        try:
            shutil.rmtree(path)
        except PermissionError:  # some tools make their directories read-only
            _make_writable(path)
            shutil.rmtree(path)


def _make_writable(path: Path) -> None:
    path.chmod(0o700)
    for child in path.iterdir():
        if stat.S_ISDIR(child.lstat().st_mode):
            _make_writable(child)
