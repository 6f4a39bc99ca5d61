"""Turning a task's `volume_mount` blocks into mounts of the node's host volumes."""

import posixpath
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from steppe.client.decisions.environment import interpolate
from steppe.client.steps.site import Site
from steppe.client.steps.step import TaskStep
from steppe.drivers.driver import LaunchSpec, Mount
from steppe.model.errors import Invalid, Unavailable
from steppe.model.node import HostVolume
from steppe.model.volume import VolumeMount, VolumeRequest


class Volumes(TaskStep):
    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        for mount in _mounts(site, spec):
            _check_source(mount.source, site.ledger.node.config.host_volumes.values())

    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        mounts = _mounts(site, spec)
        return replace(spec, mounts=(*spec.mounts, *mounts)) if mounts else spec


def _mounts(site: Site, spec: LaunchSpec) -> list[Mount]:
    if not site.task.volume_mounts:
        return []
    variables = site.ledger.node.variables() | spec.env
    return [_mount(site, wanted, variables) for wanted in site.task.volume_mounts]


def _mount(site: Site, wanted: VolumeMount, variables: Mapping[str, str]) -> Mount:
    name = interpolate(wanted.volume, variables)
    if not (request := site.ledger.orders.group.volumes.get(name)):
        raise Invalid(f'volume_mount: the group has no volume "{name}"')
    volume = _host_volume(site, request)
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


def _host_volume(site: Site, request: VolumeRequest) -> HostVolume:
    node = site.ledger.node
    name = interpolate(request.source, node.variables())
    if request.per_alloc:
        name += f"[{site.ledger.orders.allocation.index}]"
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
