"""The file system that a task sees: its own directory, with other things mounted on it.

The runtime does the mounting, in the task's namespace, so the host has nothing to undo.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

import psutil

from steppe.drivers.driver import LaunchSpec
from steppe.drivers.exec.mount_points import MountPointBlocked, has_point, make_point
from steppe.model.errors import Invalid

_TOP = PurePosixPath("/")
_PROPAGATION = {"private": "rprivate", "host-to-task": "rslave", "bidirectional": "rshared"}
_RESTRICTED = ["nosuid", "noexec", "nodev"]
_KERNEL_MOUNTS = {  # type and options
    "/proc": ("proc", _RESTRICTED),
    "/dev": ("tmpfs", ["nosuid", "mode=755", "size=64m"]),
    "/dev/pts": ("devpts", ["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"]),
    "/dev/shm": ("tmpfs", [*_RESTRICTED, "mode=1777", "size=64m"]),
    "/dev/mqueue": ("mqueue", _RESTRICTED),
    "/sys": ("sysfs", [*_RESTRICTED, "ro"]),
    "/sys/fs/cgroup": ("cgroup", [*_RESTRICTED, "ro"]),
}
_KERNEL_DIRECTORIES = ("proc", "dev", "sys")
_DEFAULT_PLACES = ("/usr/local/bin", "/usr/bin", "/bin")


class _Bind(NamedTuple):
    source: Path
    destination: PurePosixPath
    kind: Literal["chroot", "read-only", "writable"]
    propagation: str = "rprivate"

    def covers(self, path: PurePosixPath) -> bool:
        return path.is_relative_to(self.destination)


class RootFilesystem:
    """Plans the mounts of a task's root. Its methods block and raise OSError."""

    def __init__(self, spec: LaunchSpec, chroot: Mapping[str, str], resolver: Path | None) -> None:
        self._own = spec.directories.task
        self._volumes = [
            _Bind(
                mount.source,
                _absolute(mount.destination),
                "read-only" if mount.read_only else "writable",
                _PROPAGATION[mount.propagation],
            )
            for mount in spec.mounts
        ]
        files = {"/etc/hosts": spec.hosts_file, "/etc/resolv.conf": resolver}
        wanted = [
            _Bind(spec.directories.shared, _absolute("alloc"), "writable"),
            *(_Bind(file, _absolute(path), "read-only") for path, file in files.items() if file),
            *self._volumes,
        ]
        shown = [b for b in _chroot(chroot) if not any(w.covers(b.destination) for w in wanted)]
        latest = {bind.destination: bind for bind in (*shown, *wanted)}
        self._binds = [latest[destination] for destination in sorted(latest)]  # parents first

    @property
    def propagation(self) -> str:
        is_shared = any(volume.propagation == "rshared" for volume in self._volumes)
        return "shared" if is_shared else "rslave"

    def prepare(self) -> list[dict[str, Any]]:
        """Makes the mount points, and returns the mounts in the OCI specification's form.

        None of the task's processes is running, so nothing changes its directory meanwhile.
        """
        for name in _KERNEL_DIRECTORIES:
            self._make_point(_absolute(name), is_directory=True)
        for bind in self._binds:
            self._make_point(bind.destination, is_directory=bind.source.is_dir())
        mounts = [_mount(path, kind, kind, how) for path, (kind, how) in _KERNEL_MOUNTS.items()]
        for bind in self._binds:
            if bind.kind == "chroot" and self._has_own_files(bind):
                mounts.append(self._overlay(bind))
            elif self._is_symlinked(bind):
                self._link(bind)
            else:
                mounts.append(_bind_mount(bind))
        return mounts

    def find(self, command: str) -> tuple[str, Path] | None:
        """The command's path in the task and on the host. The task's own files come first."""
        places = ["/local", "/", *(str(volume.destination) for volume in self._volumes)]
        for place in (*places, *(() if "/" in command else _DEFAULT_PLACES)):
            path = _absolute(posixpath.join(place, command))
            for base, rest in self._on_host(path):
                if os.path.isfile(base / rest):  # noqa: PTH113 - Path's raises for a long name
                    return str(path), base / rest
        return None

    def _on_host(self, path: PurePosixPath) -> Iterator[tuple[Path, PurePosixPath]]:
        bind = self._enclosing_bind(path)
        if not bind or bind.kind == "chroot":
            yield self._own, path.relative_to(_TOP)
        if bind:
            yield bind.source, path.relative_to(bind.destination)

    def _enclosing_bind(self, path: PurePosixPath) -> _Bind | None:
        return next((bind for bind in reversed(self._binds) if bind.covers(path.parent)), None)

    def _make_point(self, path: PurePosixPath, *, is_directory: bool) -> None:
        outer = self._enclosing_bind(path)
        if len(path.parts) > 2 and path.parts[1] in _KERNEL_DIRECTORIES and not outer:
            return  # made afresh by the runtime
        if outer and has_point(outer.source, path.relative_to(outer.destination)):
            return
        if outer and outer.kind == "read-only":
            raise Invalid(
                f"cannot mount on {path}: it is missing from the read-only {outer.destination}, "
                "or is a link"
            )
        base, rest = next(self._on_host(path))
        try:
            make_point(base, rest, is_directory=is_directory, remove_links=base == self._own)
        except MountPointBlocked as error:
            raise Invalid(f'cannot mount on {path}: a link or file "{error}" is there') from None

    def _own_place(self, bind: _Bind) -> Path:
        return self._own / bind.destination.relative_to(_TOP)

    def _has_own_files(self, bind: _Bind) -> bool:
        """Whether the task has files under this host directory, as a template or a mount point."""
        place = self._own_place(bind)
        is_direct = has_point(self._own, bind.destination.relative_to(_TOP))
        return is_direct and place.is_dir() and any(place.iterdir())

    def _overlay(self, bind: _Bind) -> dict[str, Any]:
        layers = (self._own_place(bind), bind.source)
        lower = ":".join(re.sub(r"[\\:,]", r"\\\g<0>", str(layer)) for layer in layers)
        options = ["ro", "nosuid", "nodev", f"lowerdir={lower}"]
        return _mount(str(bind.destination), "overlay", "overlay", options)

    def _is_symlinked(self, bind: _Bind) -> bool:
        """Whether the source is a symlink to another mounted directory, as /bin is to /usr/bin.

        It must stay a symlink, or the relative links in it would point to the wrong place.
        """
        if bind.kind != "chroot" or bind.destination.parent != _TOP or not bind.source.is_dir():
            return False
        outer = self._enclosing_bind(PurePosixPath(bind.source.resolve()))
        is_shown = outer is not None and outer.source == Path(outer.destination)
        has_mounts = any(self._enclosing_bind(each.destination) == bind for each in self._binds)
        return bind.source.is_symlink() and is_shown and not has_mounts

    def _link(self, bind: _Bind) -> None:
        place = self._own_place(bind)
        place.rmdir()
        place.symlink_to(bind.source.resolve().relative_to(_TOP))


def _chroot(paths: Mapping[str, str]) -> Iterator[_Bind]:
    """Binds each host path and each mount below it, which a recursive bind would leave writable."""
    mounted = _mount_points()
    for name, destination in paths.items():
        if (source := Path(name)).exists():
            yield _Bind(source, _absolute(destination), "chroot")
            for inner in mounted:
                if source in inner.parents and inner.exists():
                    yield _Bind(inner, _absolute(destination) / inner.relative_to(source), "chroot")


def _bind_mount(bind: _Bind) -> dict[str, Any]:
    options = {
        "chroot": ["bind", "ro", "nosuid", "nodev"],
        "read-only": ["rbind", "ro"],
        "writable": ["rbind"],
    }[bind.kind]
    if bind.kind == "read-only" and any(
        bind.source.resolve() in m.parents for m in _mount_points()
    ):
        options.append("rro")  # only where it matters, since it needs Linux 5.12
    return _mount(str(bind.destination), "bind", str(bind.source), [*options, bind.propagation])


def _mount_points() -> list[Path]:
    return [Path(each.mountpoint) for each in psutil.disk_partitions(all=True)]


def _mount(destination: str, kind: str, source: str, options: list[str]) -> dict[str, Any]:
    return {"destination": destination, "type": kind, "source": source, "options": options}


def _absolute(path: str) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath("/" + path.lstrip("/")))
