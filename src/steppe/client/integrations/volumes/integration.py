"""Turning a task's `volume_mount` blocks into mounts of the node's host volumes."""

import posixpath
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from steppe.client.context.hooks import TaskHook
from steppe.client.context.integration import Integration
from steppe.client.context.task import TaskContext
from steppe.client.policy.environment import interpolate
from steppe.drivers.driver import LaunchSpec, Mount
from steppe.model.errors import Invalid, Unavailable
from steppe.model.node import HostVolume
from steppe.model.volume import VolumeMount, VolumeRequest


class Volumes(TaskHook):
    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        for mount in _mounts(ctx, spec):
            _check_source(mount.source, ctx.alloc.node.config.host_volumes.values())

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        mounts = _mounts(ctx, spec)
        return replace(spec, mounts=(*spec.mounts, *mounts)) if mounts else spec


class VolumesIntegration(Integration):
    task_hooks = (Volumes(),)


def _mounts(ctx: TaskContext, spec: LaunchSpec) -> list[Mount]:
    if not ctx.task.volume_mounts:
        return []
    variables = ctx.alloc.node.variables() | spec.env
    return [_mount(ctx, wanted, variables) for wanted in ctx.task.volume_mounts]


def _mount(ctx: TaskContext, wanted: VolumeMount, variables: Mapping[str, str]) -> Mount:
    name = interpolate(wanted.volume, variables)
    if not (request := ctx.alloc.desired.group.volumes.get(name)):
        raise Invalid(f'volume_mount: the group has no volume "{name}"')
    volume = _host_volume(ctx, request)
    destination = posixpath.normpath("/" + interpolate(wanted.destination, variables).lstrip("/"))
    if destination == "/" or "\0" in destination:
        raise Invalid(f'volume_mount of "{name}": destination must be a path below "/"')
    return Mount(
        source=Path(volume.path),
        destination=destination,
        read_only=volume.read_only or request.read_only or wanted.read_only,
        propagation=wanted.propagation_mode,
        selinux_label=wanted.selinux_label,
    )


def _host_volume(ctx: TaskContext, request: VolumeRequest) -> HostVolume:
    node = ctx.alloc.node
    name = interpolate(request.source, node.variables())
    if request.per_alloc:
        name += f"[{ctx.alloc.desired.allocation.index}]"
    if name not in node.config.host_volumes:
        raise Invalid(f'this node has no host_volume "{name}": add it to the client block')
    return node.config.host_volumes[name]


def _check_source(source: Path, volumes: Collection[HostVolume]) -> None:
    """One volume may lie inside another, whose tasks could then put a link in its place."""
    if not source.exists():
        raise Unavailable(f"the host volume at {source} does not exist")
    for outer in volumes:
        is_exposed = not outer.read_only and source.is_relative_to(outer.path)
        if is_exposed and not source.resolve().is_relative_to(Path(outer.path).resolve()):
            raise Invalid(
                f'the host volume at {source} is a link that leads out of volume "{outer.name}", '
                "in which tasks can write: give its real path"
            )
