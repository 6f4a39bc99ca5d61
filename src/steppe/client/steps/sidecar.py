"""A proxy's image and bootstrap. Both are worked out anew for every launch."""

from collections.abc import Mapping

from msgspec.structs import replace

from steppe.client.decisions import connect, environment
from steppe.client.mesh.control_plane import ControlPlane, group_variables, write_secret
from steppe.client.steps.site import Site
from steppe.client.steps.step import TaskStep
from steppe.drivers.driver import LaunchSpec
from steppe.mesh.arguments import ENVOY_ARGUMENTS
from steppe.mesh.images import DEFAULT_META, VERSION_REFERENCE
from steppe.model.errors import Invalid
from steppe.model.proxies import BOOTSTRAP_FILE, is_built_in, node_picks_driver, proxied_by
from steppe.model.service import Service


class Sidecar(TaskStep):
    def __init__(self, planes: Mapping[str, ControlPlane]) -> None:
        self._planes = planes  # "consul" and "built-in"

    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        if not (service := _service(site)):
            return
        ledger, plane = site.ledger, self._plane(site, service)
        if VERSION_REFERENCE in _image(spec):
            version = await plane.envoy_version(site)
            ledger.record_task(site.name, replace(site.record, envoy_version=version))
        write_secret(site, BOOTSTRAP_FILE, await plane.bootstrap(site, _member(site, service)))

    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        if not _service(site):
            return spec
        defaults = {name: spec.node.get(name, text) for name, text in DEFAULT_META.items()}
        own = {"args": list(ENVOY_ARGUMENTS)} if _is_standard(site) else {}
        config = environment.interpolate_all({**spec.config, **own}, defaults)
        if image := _image(spec):
            config["image"] = image.replace(VERSION_REFERENCE, site.record.envoy_version)
        return replace(spec, config=config)

    async def attend(self, site: Site) -> None:
        if service := _service(site):
            await self._plane(site, service).attend(site, _member(site, service))

    def _plane(self, site: Site, service: Service) -> ControlPlane:
        attributes = site.ledger.node.fingerprint.attributes
        name = "built-in" if is_built_in(service, attributes) else "consul"
        if name not in self._planes:
            raise Invalid(f"this node has no {name} control plane")
        return self._planes[name]


def _service(site: Site) -> Service | None:
    return proxied_by(site.task, site.ledger.orders.group)


def _is_standard(site: Site) -> bool:
    orders, attributes = site.ledger.orders, site.ledger.node.fingerprint.attributes
    return node_picks_driver(orders.task(site.name), orders.group, attributes)


def _member(site: Site, service: Service) -> connect.Member:
    return connect.member(site.ledger.orders, service, group_variables(site.ledger))


def _image(spec: LaunchSpec) -> str:
    """With all filled in but Envoy's version, to which the node's metadata may refer too."""
    written = str(spec.config.get("image", ""))
    return environment.interpolate(written, DEFAULT_META | spec.node | spec.env)
