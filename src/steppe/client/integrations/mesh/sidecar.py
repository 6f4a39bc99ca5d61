"""A proxy's image and bootstrap. Both are worked out anew for every launch."""

from collections.abc import Mapping

from msgspec.structs import replace

from steppe.client.context.hooks import TaskHook
from steppe.client.context.task import TaskContext
from steppe.client.integrations.mesh import connect
from steppe.client.integrations.mesh.control_plane import (
    ControlPlane,
    group_variables,
    write_secret,
)
from steppe.client.policy import environment
from steppe.drivers.driver import LaunchSpec
from steppe.mesh.arguments import ENVOY_ARGUMENTS
from steppe.mesh.images import DEFAULT_META, VERSION_REFERENCE
from steppe.model.errors import Invalid
from steppe.model.proxies import BOOTSTRAP_FILE, is_built_in, node_picks_driver, proxied_by
from steppe.model.service import Service


class Sidecar(TaskHook):
    def __init__(self, planes: Mapping[str, ControlPlane]) -> None:
        self._planes = planes  # "consul" and "built-in"

    async def prepare(self, ctx: TaskContext, spec: LaunchSpec) -> None:
        if not (service := _service(ctx)):
            return
        alloc, plane = ctx.alloc, self._plane(ctx, service)
        if VERSION_REFERENCE in _image(spec):
            version = await plane.envoy_version(ctx)
            alloc.record_task(ctx.name, replace(ctx.record, envoy_version=version))
        write_secret(ctx, BOOTSTRAP_FILE, await plane.bootstrap(ctx, _member(ctx, service)))

    def amend_spec(self, ctx: TaskContext, spec: LaunchSpec) -> LaunchSpec:
        if not _service(ctx):
            return spec
        defaults = {name: spec.node.get(name, text) for name, text in DEFAULT_META.items()}
        own = {"args": list(ENVOY_ARGUMENTS)} if _is_standard(ctx) else {}
        config = environment.interpolate_all({**spec.config, **own}, defaults)
        if image := _image(spec):
            config["image"] = image.replace(VERSION_REFERENCE, ctx.record.envoy_version)
        return replace(spec, config=config)

    async def run(self, ctx: TaskContext) -> None:
        if service := _service(ctx):
            await self._plane(ctx, service).run(ctx, _member(ctx, service))

    def _plane(self, ctx: TaskContext, service: Service) -> ControlPlane:
        attributes = ctx.alloc.node.fingerprint.attributes
        name = "built-in" if is_built_in(service, attributes) else "consul"
        if name not in self._planes:
            raise Invalid(f"this node has no {name} control plane")
        return self._planes[name]


def _service(ctx: TaskContext) -> Service | None:
    return proxied_by(ctx.task, ctx.alloc.desired.group)


def _is_standard(ctx: TaskContext) -> bool:
    desired, attributes = ctx.alloc.desired, ctx.alloc.node.fingerprint.attributes
    return node_picks_driver(desired.task(ctx.name), desired.group, attributes)


def _member(ctx: TaskContext, service: Service) -> connect.ConnectService:
    return connect.member(ctx.alloc.desired, service, group_variables(ctx.alloc))


def _image(spec: LaunchSpec) -> str:
    """With all filled in but Envoy's version, to which the node's metadata may refer too."""
    written = str(spec.config.get("image", ""))
    return environment.interpolate(written, DEFAULT_META | spec.node | spec.env)
