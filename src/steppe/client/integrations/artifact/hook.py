"""Fetching a task's artifacts.

Once an artifact is whole and durable, a receipt goes in the task's `private` directory. From then
on the task may change its files. The receipt lists those in memory, which a reboot removes.
"""

import contextlib
import grp
import json
import os
import pwd
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from steppe.artifacts.fetch import fetch
from steppe.artifacts.messages import FetchRequest
from steppe.artifacts.settings import ArtifactSettings
from steppe.artifacts.source import ArtifactSource, parse_source
from steppe.client.allocdir.confinement import AllocTree, locate
from steppe.client.allocdir.files import open_directory
from steppe.client.allocdir.paths import within_allocation
from steppe.client.allocdir.staging import (
    Delivery,
    make_durable,
    reserved_directory,
    run_in_thread,
    workspace,
)
from steppe.client.context.hooks import Phase, Scope, TaskHook
from steppe.client.context.task import TaskContext
from steppe.client.policy import events
from steppe.client.policy.environment import interpolate
from steppe.drivers.descriptors import closing
from steppe.drivers.driver import LaunchSpec
from steppe.driverspec.catalog import traits_of
from steppe.model.errors import Invalid, NotFound, SteppeError, Unavailable, os_errors
from steppe.model.sizes import byte_count
from steppe.model.task import Artifact

_LONGEST_RECEIPT = 16 << 20
_LOOK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_SIZE_LIMITS = ("http_max_size", "decompression_size_limit")
_LEAST_STAGING_MB = 64


class Artifacts(TaskHook):
    scope = Scope.ALLOCATION
    phase = Phase.FILES

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        alloc, announced = ctx.alloc, False
        for number, artifact in enumerate(ctx.task.artifacts, 1):
            download = _Download(ctx, spec, artifact, number)
            lost = await run_in_thread(download.lost_files)
            if lost == []:
                continue
            if not announced:
                announced, message = True, "Client is downloading artifacts"
                alloc.record_event(
                    ctx.name, events.basic("Downloading Artifacts", message, alloc.now())
                )
            try:
                await download.run(only=lost)
            except SteppeError as error:
                raise _reported(ctx, download.title, error) from error


class _Download:
    def __init__(self, ctx: TaskContext, spec: LaunchSpec, artifact: Artifact, number: int) -> None:
        self._ctx, self._spec, self._artifact = ctx, spec, artifact
        self._node = node = ctx.alloc.node
        self._tree = node.host.directories.tree(spec.alloc_id, ctx.name)
        self._variables = spec.variables
        self._receipt = f"{ctx.name}/private/artifact-{number}"
        self.title = f"artifact {number}"  # until its source can be shown without credentials

    def lost_files(self) -> list[str] | None:
        """The files that must be fetched again, or None if the artifact has never arrived whole."""
        try:
            with (
                locate(self._tree, self._receipt) as (directory, name, _),
                closing(os.open(name, _LOOK, dir_fd=directory)) as receipt,
            ):
                in_memory = json.loads(os.read(receipt, _LONGEST_RECEIPT))
            return [path for path in in_memory if not _exists(self._tree, path)]
        except (NotFound, ValueError):
            return None

    async def run(self, only: list[str] | None) -> None:
        source, destination = self._source(), self._destination()
        self.title = f'artifact "{source.shown}"'
        in_memory = self._is_in_memory(destination)
        order = FetchRequest(
            source=source,
            settings=self._settings(in_memory),
            mode=self._artifact.getter_mode,
            owner=self._owner(),
        )
        with os_errors("store it"):
            parent = reserved_directory(self._tree, "artifacts", in_memory=in_memory)
            (parent := parent / self._ctx.name).mkdir(exist_ok=True)
            async with workspace(parent) as directory:
                staged = await fetch(order, directory, self._node.host.env)
                await run_in_thread(lambda: self._deliver(staged, destination, only))

    def _deliver(self, staged: Path, destination: str, only: list[str] | None) -> None:
        delivery = Delivery(self._tree, only)
        delivery.deliver(staged, destination)
        if only is None:
            make_durable(self._tree)
            receipt = json.dumps(delivery.in_memory).encode()
            self._node.host.directories.write(self._spec.alloc_id, self._receipt, receipt)
            make_durable(self._tree)

    def _fill(self, text: str) -> str:
        return interpolate(text, self._variables)

    def _source(self) -> ArtifactSource:
        artifact = self._artifact
        return parse_source(
            self._fill(artifact.getter_source),
            {name: self._fill(value) for name, value in artifact.getter_options.items()},
            {name: self._fill(value) for name, value in artifact.getter_headers.items()},
            insecure=artifact.getter_insecure,
        )

    def _destination(self) -> str:
        """The path from the allocation's directory. Variables name paths as the task sees them."""
        path, host = self._fill(self._artifact.relative_dest), self._spec.directories
        inside = within_allocation(path, host, self._ctx.driver.seen_by_task(host))
        return str(PurePosixPath(inside or f"{self._ctx.name}/{path}"))

    def _is_in_memory(self, destination: str) -> bool:
        """Also refuses a destination that escapes, before anything is downloaded."""
        with locate(self._tree, destination, make_parents=True) as (directory, name, _):
            device = os.fstat(directory).st_dev
            with contextlib.suppress(FileNotFoundError):
                device = os.lstat(name, dir_fd=directory).st_dev
            return device != self._tree.root.stat().st_dev

    def _settings(self, in_memory: bool) -> ArtifactSettings:
        """A download into `secrets` is staged in memory, so it gets lower size limits."""
        settings = self._node.config.artifacts
        if not in_memory:
            return settings
        room = f"{max(self._ctx.task.resources.secrets_mb, _LEAST_STAGING_MB)}MiB"
        limits = {name: getattr(settings, name) for name in _SIZE_LIMITS}
        looser = [name for name in limits if not 0 < byte_count(limits[name]) < byte_count(room)]
        return replace(settings, **dict.fromkeys(looser, room))

    def _owner(self) -> tuple[int, int] | None:
        task = self._ctx.task
        user = self._fill(task.user) or traits_of(task.driver).default_user
        return _ids_of(user) if user and self._artifact.chown else None


def _ids_of(account: str) -> tuple[int, int]:
    """USER or USER:GROUP. A number need not be known to the node: it may be an image's."""
    user, _, group = account.partition(":")
    try:
        uid = int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
        if group:
            gid = int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
        else:
            gid = next((each.pw_gid for each in pwd.getpwall() if each.pw_uid == uid), uid)
    except (KeyError, ValueError):
        raise Invalid(f'cannot chown to "{account}", which this node does not know') from None
    if os.geteuid() not in (0, uid):
        raise Invalid(f'cannot chown to "{account}": only an agent that runs as root can')
    return uid, gid


def _exists(tree: AllocTree, path: str) -> bool:
    parent, _, name = path.rpartition("/")
    try:
        with open_directory(tree, parent) as directory:
            os.lstat(name, dir_fd=directory)
    except SteppeError as error:
        return not isinstance(error, NotFound)  # the task has put something else there
    return True


def _reported(ctx: TaskContext, title: str, error: SteppeError) -> SteppeError:
    """Record the failure. A missing file may appear later, so the restart policy decides then."""
    cause, alloc = f"failed to download {title}: {error}", ctx.alloc
    event = events.basic("Failed Artifact Download", cause, alloc.now(), download_error=cause)
    alloc.record_event(ctx.name, event)
    return (Unavailable if isinstance(error, NotFound | Unavailable) else Invalid)(cause)
