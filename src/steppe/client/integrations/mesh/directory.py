"""A proxy's `secrets` directory: its configuration, its key and its administration socket."""

import contextlib
import os
import pwd
from collections.abc import Iterator, Mapping
from pathlib import PurePath

import msgspec

from steppe.client.allocdir.confinement import DIRECTORY, locate
from steppe.client.context.task import TaskContext
from steppe.driverspec.catalog import traits_of
from steppe.mesh.admin import EnvoyAdmin
from steppe.mesh.plan import MeshSnapshot, ProxyPlan
from steppe.mesh.xds import files
from steppe.model import versioned
from steppe.model.errors import NotFound, Unavailable

_ADMIN_SOCKET = "admin.sock"
_SNAPSHOT_FILE = "knowledge.json"
_LONGEST_FILE = 16 << 20
_ENVOY_UID = 101  # in the official images


class ProxyDirectory:
    def __init__(self, ctx: TaskContext, plan: ProxyPlan) -> None:
        self._ctx, self._plan, self._alloc_id = ctx, plan, ctx.alloc.id
        self._directories = ctx.alloc.node.host.directories
        own = self._directories.of_task(self._alloc_id, ctx.name)
        self._on_host, self._seen = own.secrets, ctx.driver.seen_by_task(own).secrets
        self._written: dict[str, bytes] = {}

    def bootstrap(self, proxy_id: str) -> bytes:
        # A socket's path must be short, and a task with no root of its own starts beside `secrets`.
        is_bare = self._seen == self._on_host
        admin = (PurePath(self._seen.name) if is_bare else self._seen) / _ADMIN_SOCKET
        return files.bootstrap(self._plan, proxy_id, self._seen, admin, 0o600 if is_bare else 0o666)

    def close_to_others(self) -> None:
        """Make it private to Envoy's user. Without root, its parent is private already."""
        if os.geteuid() != 0:
            return
        with self._opened("", DIRECTORY) as directory:
            os.fchmod(directory, 0o700)
            if (owner := self._owner()) is not None:
                os.fchown(directory, owner, -1)

    def write(self, snapshot: MeshSnapshot, listener: files.PublicListenerState) -> None:
        """Write the changed files. Each is renamed into place, which Envoy watches for."""
        wanted = {_SNAPSHOT_FILE: msgspec.json.encode(snapshot)}
        wanted |= files.render(self._plan, snapshot, listener, self._seen)
        for name, data in wanted.items():
            if self._written.get(name) != data:
                self._directories.write(self._alloc_id, self._path(name), data)
                self._written[name] = data

    def forget_writes(self) -> None:
        """Have the next `write` replace every file, so that Envoy reads them all again."""
        self._written.clear()

    def load_snapshot(self) -> MeshSnapshot | None:
        """The last snapshot written, or None on a first start or a reboot. Raises NewerFormat."""
        with contextlib.suppress(NotFound, msgspec.DecodeError):
            data = self._read(_SNAPSHOT_FILE)
            return versioned.decode(
                msgspec.json.decode, data, MeshSnapshot, self._path(_SNAPSHOT_FILE)
            )
        return None

    def versions(self) -> Mapping[str, str]:
        """The version of each file that Envoy watches."""
        found = {}
        for name in files.WATCHED:
            with contextlib.suppress(NotFound, msgspec.DecodeError):
                found[name] = files.version_of(self._read(f"{name}.json"))
        return found

    @contextlib.contextmanager
    def admin(self) -> Iterator[EnvoyAdmin]:
        """Envoy's admin socket, by a descriptor: the path may be too long, or become a link."""
        try:
            with self._opened(_ADMIN_SOCKET, os.O_PATH | os.O_NOFOLLOW) as socket:
                yield EnvoyAdmin(f"/proc/self/fd/{socket}")
        except NotFound:
            raise Unavailable("Envoy has not opened its administration socket") from None

    def _owner(self) -> int | None:
        """The user ID that Envoy runs as, if that may be other than root."""
        task = self._ctx.task
        user = task.user.partition(":")[0]
        if user.isascii() and user.isdigit() and len(user) < 10:
            return int(user)
        if traits_of(task.driver).filesystem == "image":
            return _ENVOY_UID
        with contextlib.suppress(KeyError):
            return pwd.getpwnam(user).pw_uid
        return None

    @contextlib.contextmanager
    def _opened(self, name: str, flags: int) -> Iterator[int]:
        with locate(self._directories.tree(self._alloc_id), self._path(name)) as place:
            descriptor = os.open(place.name, flags, dir_fd=place.directory)
            try:
                yield descriptor
            finally:
                os.close(descriptor)

    def _read(self, name: str) -> bytes:
        return self._directories.read(self._alloc_id, self._path(name), _LONGEST_FILE)

    def _path(self, name: str) -> str:
        return f"{self._ctx.name}/secrets/{name}"
