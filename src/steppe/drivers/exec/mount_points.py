"""Creates mount points safely, in directories where a task may have left symlinks."""

import contextlib
import os
import stat
from pathlib import Path, PurePosixPath

from steppe.drivers import descriptors

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class MountPointBlocked(Exception):
    """A symlink or a file of the wrong kind has the name, which is the exception's argument."""


def make_point(base: Path, path: PurePosixPath, *, is_directory: bool, remove_links: bool) -> None:
    """Creates a mount point at `path`, relative to `base`, without following any symlink."""
    with contextlib.ExitStack() as opened:
        parent = opened.enter_context(descriptors.closing(os.open(base, os.O_PATH)))
        for depth, name in enumerate(path.parts, 1):
            kind = stat.S_IFDIR if is_directory or depth < len(path.parts) else stat.S_IFREG
            is_new = _ensure(parent, name, kind, remove_links)
            if kind == stat.S_IFDIR:
                parent = os.open(name, _DIRECTORY, dir_fd=parent)
                opened.callback(os.close, parent)
                if is_new:
                    os.fchmod(parent, 0o755)  # in spite of the umask


def has_point(base: Path, path: PurePosixPath) -> bool:
    """Whether the mount point exists, with no symlink on the way to it."""
    point = base / path
    return os.path.lexists(point) and Path(os.path.realpath(point)) == base.resolve() / path


def _ensure(parent: int, name: str, kind: int, remove_links: bool) -> bool:
    """Makes sure that `name` exists and is of this kind. True if it had to be created."""
    with contextlib.suppress(FileNotFoundError):
        found = stat.S_IFMT(os.lstat(name, dir_fd=parent).st_mode)
        if found == kind:
            return False
        if found != stat.S_IFLNK or not remove_links:
            raise MountPointBlocked(name)
        os.unlink(name, dir_fd=parent)
    with contextlib.suppress(FileExistsError):  # another task of the group is starting too
        if kind == stat.S_IFDIR:
            os.mkdir(name, dir_fd=parent)
        else:
            os.mknod(name, kind | 0o644, dir_fd=parent)
    return True
