"""Routes for CSI volumes and plugins."""

from functools import partial
from typing import TYPE_CHECKING

from aiohttp import web
from msgspec.structs import replace

from steppe.api.access.guards import require
from steppe.api.errors import RecordMissing
from steppe.api.lists.paging import BY_ID, BY_NAMESPACE
from steppe.api.reading.blocking import watch, watch_tables
from steppe.api.reading.csi_views import Plugins, PluginSummary, VolumeView, volume_view
from steppe.api.reading.listing import ListQuery, in_namespace, visible
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection, one_record
from steppe.api.write_replies import empty_reply
from steppe.model.csi import CsiVolume, TopologyRequest, VolumeSecrets
from steppe.model.errors import Invalid, Unavailable
from steppe.model.record import Record
from steppe.model.volume import Capability, CSIMountOptions
from steppe.server.kinds.catalog import CSI_VOLUMES
from steppe.server.storage import claims, csi_volumes

if TYPE_CHECKING:
    from steppe.server.storage.provisioning import Provisioner

_SECRETS_HEADER = "X-Nomad-CSI-Secrets"


class AskedVolume(Record, frozen=True, kw_only=True):
    """The fields of a volume that a user sets."""

    id: str = ""
    namespace: str = ""
    name: str = ""
    plugin_id: str = ""
    external_id: str = ""
    requested_capabilities: tuple[Capability, ...] = ()
    requested_capacity_min: int = 0
    requested_capacity_max: int = 0
    requested_topologies: TopologyRequest | None = None
    mount_options: CSIMountOptions | None = None
    parameters: dict[str, str] = {}
    context: dict[str, str] = {}
    snapshot_id: str = ""
    clone_id: str = ""
    secrets: dict[str, str] = {}


class VolumesRequest(Record, frozen=True, kw_only=True):
    volumes: tuple[AskedVolume, ...] = ()


async def list_all(request: ApiRequest) -> web.Response:
    state = request.state
    listing: ListQuery[VolumeView] = ListQuery(request, BY_NAMESPACE, VolumeView)
    plugin_id, node_id = request.query.get("plugin_id", ""), request.query.get("node_id", "")
    index = await watch_tables(request, state.csi_volumes, state.attachments, state.nodes)
    listed = in_namespace(request, state.csi_volumes, "csi-list-volume")
    known = {
        each.key: each for each in (*listed, *visible(request, CSI_VOLUMES, state.csi_volumes))
    }
    chosen = (
        each
        for each in known.values()
        if plugin_id in ("", each.plugin_id)
        and (not node_id or (*each.key, node_id) in state.attachments)
    )
    return await listing.reply(map(partial(volume_view, request, Plugins(state)), chosen), index)


async def read(request: ApiRequest) -> web.Response:
    state, key = request.state, (request.namespace, request.path["id"])
    attachments = Selection(state.attachments).where(volume_key=key)
    index = await watch(request, one_record(state.csi_volumes, key), attachments)
    if not (volume := state.csi_volumes.get(key)):
        raise RecordMissing("volume not found", index)
    return reply(request, volume_view(request, Plugins(state), volume), index)


async def create(request: ApiRequest) -> web.Response:
    return _stored(
        request, [await provisioner(request).create(*it) for it in await _asked(request)]
    )


async def register(request: ApiRequest) -> web.Response:
    asked = await _asked(request)
    return _stored(request, [await provisioner(request).register(*each) for each in asked])


async def deregister(request: ApiRequest) -> web.Response:
    key, force = (request.namespace, request.path["id"]), request.flag("force")
    if not force:
        await provisioner(request).until_detached(key)
    _, index = await request.transact(partial(csi_volumes.deregister, key=key, force=force))
    return empty_reply(index)


async def delete(request: ApiRequest) -> web.Response:
    await provisioner(request).delete((request.namespace, request.path["id"]), secrets_in(request))
    return empty_reply(request.state.index)


async def detach(request: ApiRequest) -> web.Response:
    key, node_id = (request.namespace, request.path["id"]), request.required("node")
    await request.transact(partial(claims.detach, key=key, node_id=node_id))
    await provisioner(request).until_detached(key, node_id)
    if (left := request.state.attachments.get((*key, node_id))) and left.stage == "detaching":
        raise Unavailable(f"the volume is still being detached. {left.problem}".rstrip())
    return empty_reply(request.state.index)


async def list_plugins(request: ApiRequest) -> web.Response:
    listing: ListQuery[PluginSummary] = ListQuery(request, BY_ID, PluginSummary)
    request.choice("type", ("csi",), "csi")
    index = await _watch_plugins(request)
    plugins = Plugins(request.state)
    return await listing.reply(map(plugins.summary, plugins.ids), index)


async def read_plugin(request: ApiRequest) -> web.Response:
    index = await _watch_plugins(request)
    if (plugin_id := request.path["id"]) not in (plugins := Plugins(request.state)).ids:
        raise RecordMissing("plugin not found", index)
    return reply(request, plugins.view(request, plugin_id), index)


async def _watch_plugins(request: ApiRequest) -> int:
    state = request.state
    declaring = Selection(state.jobs).where(has_csi_plugins=True)
    return await watch(request, declaring, Selection(state.nodes), Selection(state.csi_volumes))


def provisioner(request: ApiRequest) -> "Provisioner":
    from steppe.server.storage.provisioning import Provisioner  # slow to import

    return Provisioner(request.server.store, request.server.keyring, request.server.sessions)


def secrets_in(request: ApiRequest) -> dict[str, str]:
    pairs = filter(None, request.http.headers.get(_SECRETS_HEADER, "").split(","))
    return {key: value for key, _, value in (each.partition("=") for each in pairs)}


async def _asked(request: ApiRequest) -> list[tuple[CsiVolume, VolumeSecrets]]:
    if not (asked := (await request.body(VolumesRequest)).volumes):
        raise Invalid('the request has no volume: send {"Volumes": [{...}]}')
    found = []
    for each in asked:
        each = replace(each, namespace=each.namespace or request.namespace)
        request.audit_details |= {"namespace": each.namespace, "id": each.id}
        require(request.may.namespace(each.namespace, "csi-write-volume"))
        fields = {name: getattr(each, name) for name in each.__struct_fields__ if name != "secrets"}
        flags = each.mount_options.mount_flags if each.mount_options else ()
        found.append((CsiVolume(**fields), VolumeSecrets(secrets=each.secrets, mount_flags=flags)))
    return found


def _stored(request: ApiRequest, volumes: list[CsiVolume]) -> web.Response:
    plugins = Plugins(request.state)
    views = [volume_view(request, plugins, each) for each in volumes]
    return reply(request, {"Volumes": views, "Warnings": ""}, request.state.index)
