"""Following a path without leaving an allocation, whatever its tasks do meanwhile.

The kernel is never asked to follow a link or `..`. Each step opens one name in a directory that
is already open, so what was checked is what is used.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from steppe.model.errors import Forbidden, Invalid, NotFound, SteppeError, Unavailable

DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
SHARED = "alloc"
RESERVED = ".steppe"  # the node's own directory in an allocation. `locate` refuses it

_SECRET_NAMES = ("secrets", "private")
_MAX_PATH = 4096
_MAX_DEPTH = 128
_MAX_LINKS = 40
_ERRORS: dict[int | None, type[SteppeError]] = {
    errno.ENOENT: NotFound,
    errno.EACCES: Forbidden,
    errno.EPERM: Forbidden,
    errno.ENOTDIR: Invalid,
    errno.EISDIR: Invalid,
    errno.ELOOP: Invalid,
    errno.ENAMETOOLONG: Invalid,
}


class AllocTree(NamedTuple):
    root: Path
    memory: Path  # where a task's `secrets` leads when it cannot be a mount
    task: str = ""  # set for a path from a task's job: other tasks' secrets are then forbidden


class Location(NamedTuple):
    """A name in an open directory. Open it with `dir_fd` and `O_NOFOLLOW`. It need not exist."""

    directory: int
    name: str
    secret: bool


class _OpenDirectory(NamedTuple):
    directory: int
    name: str


@contextlib.contextmanager
def locate(tree: AllocTree, path: str, *, make_parents: bool = False) -> Iterator[Location]:
    """Resolve a path from the tree's root. Any OSError in the block becomes a SteppeError."""
    if "\0" in path or len(path) > _MAX_PATH:
        raise Invalid(f"a path has at most {_MAX_PATH} characters, and none of them is NUL")
    walk = _Walk(tree, path, make_parents)
    try:
        yield walk.run()
    except OSError as error:
        kind = _ERRORS.get(error.errno, Unavailable)
        raise kind(f'"{path}": {str(error.strerror).lower()}') from error
    finally:
        walk.go_back(0)


class _Walk:
    def __init__(self, tree: AllocTree, path: str, make_parents: bool) -> None:
        self._tree, self._path, self._make_parents = tree, path, make_parents
        self._opened: list[_OpenDirectory] = []
        self._ahead = _names(path)
        self._links = 0

    def run(self) -> Location:
        self._opened.append(_OpenDirectory(os.open(self._tree.root, DIRECTORY), ""))
        while self._ahead:
            name = self._ahead.pop(0)
            if name == "..":
                self._go_up()
            elif name == RESERVED and len(self._opened) == 1:
                raise Forbidden(f'"{self._path}" is reserved for the node')
            elif self._is_anothers_secret(name):
                raise Forbidden(f'"{self._path}" leads into the secrets of another task')
            elif stat.S_ISLNK(self._mode(name)):
                self._follow(name)
            elif self._ahead:
                self._enter(name)
            else:
                return Location(self._here, name, self._is_secret())
        return Location(self._here, ".", self._is_secret())

    def go_back(self, depth: int) -> None:
        while len(self._opened) > depth:
            os.close(self._opened.pop().directory)

    @property
    def _here(self) -> int:
        return self._opened[-1].directory

    def _mode(self, name: str) -> int:
        try:
            return os.lstat(name, dir_fd=self._here).st_mode
        except FileNotFoundError:
            return 0

    def _go_up(self) -> None:
        if len(self._opened) == 1:
            raise self._escape()
        self.go_back(len(self._opened) - 1)

    def _enter(self, name: str) -> None:
        if len(self._opened) > _MAX_DEPTH:
            raise Invalid(f'"{self._path}" is more than {_MAX_DEPTH} directories deep')
        if self._make_parents:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, 0o755, dir_fd=self._here)
        self._opened.append(_OpenDirectory(os.open(name, DIRECTORY, dir_fd=self._here), name))

    def _follow(self, name: str) -> None:
        self._links += 1
        if self._links > _MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        target = PurePosixPath(os.readlink(name, dir_fd=self._here))
        if self._is_link_to_memory(name, target):
            self._opened.append(_OpenDirectory(os.open(target, DIRECTORY), name))
        elif not target.is_absolute():
            self._ahead[:0] = target.parts
        elif target.is_relative_to(self._tree.root):
            self.go_back(1)
            self._ahead[:0] = target.relative_to(self._tree.root).parts
        else:
            raise self._escape()

    def _is_link_to_memory(self, name: str, target: PurePosixPath) -> bool:
        return (
            len(self._opened) == 2
            and name == "secrets"
            and Path(target) == self._tree.memory / self._opened[1].name
            and self._tree.memory.lstat().st_uid == os.geteuid()
        )

    def _is_anothers_secret(self, name: str) -> bool:
        task, inside = self._tree.task, [each.name for each in self._opened[1:]]
        is_anothers = len(inside) == 1 and inside[0] not in (SHARED, task)
        return bool(task) and is_anothers and name in _SECRET_NAMES

    def _is_secret(self) -> bool:
        """Secrets are known by name, and by file system in case a task has moved its directory."""
        names = [each.name for each in self._opened[1:3]]
        if len(names) == 2 and names[0] != SHARED and names[1] in _SECRET_NAMES:
            return True
        return os.fstat(self._here).st_dev != os.fstat(self._opened[0].directory).st_dev

    def _escape(self) -> Forbidden:
        return Forbidden(f'"{self._path}" escapes the allocation\'s directory')


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]
