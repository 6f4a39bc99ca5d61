"""The routes for volumes and plugins, and their guards."""

from aiohttp import web

from steppe.api.access.guards import all_of, any_of, cluster, namespace, readable, some_namespace
from steppe.api.request import ApiRequest
from steppe.api.router import Route
from steppe.api.routes import csi_storage, csi_volumes, host_volumes
from steppe.server.kinds.catalog import CSI_VOLUMES, HOST_VOLUMES

_READ_PLUGINS = cluster("plugin", "read")
_LIST_CSI = any_of(readable(CSI_VOLUMES), namespace("csi-list-volume"))
_LIST_EXTERNAL = all_of(namespace("csi-list-volume"), _READ_PLUGINS)
_STORE_CSI = all_of(some_namespace("csi-write-volume"), _READ_PLUGINS)
_WRITE_CSI = all_of(namespace("csi-write-volume"), _READ_PLUGINS)
_CREATE_HOST = some_namespace("host-volume-create")
_REGISTER_HOST = some_namespace("host-volume-register")
_DELETE_HOST = namespace("host-volume-delete")


def _may_list(request: ApiRequest) -> bool:
    """Needs the right to list or read volumes of that `type`."""
    is_of_host = request.query.get("type") == "host"
    return (readable(HOST_VOLUMES) if is_of_host else _LIST_CSI)(request)


async def _list(request: ApiRequest) -> web.Response:
    is_of_host = request.choice("type", ("csi", "host"), "csi") == "host"
    return await (host_volumes.list_all if is_of_host else csi_volumes.list_all)(request)


STORAGE_ROUTES = (
    Route("GET", "volumes", _list, _may_list),
    Route("PUT", "volume/host/create", host_volumes.create, _CREATE_HOST),
    Route("PUT", "volume/host/register", host_volumes.register, _REGISTER_HOST),
    Route("GET", "volume/host/{id}", host_volumes.read, readable(HOST_VOLUMES)),
    Route("PUT", "volume/host/{id}", host_volumes.register, _REGISTER_HOST),
    Route("DELETE", "volume/host/{id}", host_volumes.delete, _DELETE_HOST),
    Route("DELETE", "volume/host/{id}/delete", host_volumes.delete, _DELETE_HOST),
    Route("GET", "volumes/claims", host_volumes.list_claims, readable(HOST_VOLUMES)),
    Route(
        "DELETE", "volumes/claim/{id}", host_volumes.delete_claim, namespace("host-volume-write")
    ),
    #
    Route("GET", "volume/csi/{id}", csi_volumes.read, readable(CSI_VOLUMES)),
    Route("PUT", "volume/csi/{id}", csi_volumes.register, _STORE_CSI),
    Route("DELETE", "volume/csi/{id}", csi_volumes.deregister, _WRITE_CSI),
    Route("PUT", "volume/csi/{id}/create", csi_volumes.create, _STORE_CSI),
    Route("DELETE", "volume/csi/{id}/delete", csi_volumes.delete, _WRITE_CSI),
    Route("DELETE", "volume/csi/{id}/detach", csi_volumes.detach, _WRITE_CSI),
    Route("GET", "volumes/external", csi_storage.list_volumes, _LIST_EXTERNAL),
    Route("GET", "volumes/snapshot", csi_storage.list_snapshots, _LIST_EXTERNAL),
    Route("PUT", "volumes/snapshot", csi_storage.create_snapshots, _WRITE_CSI),
    Route("DELETE", "volumes/snapshot", csi_storage.delete_snapshot, _WRITE_CSI),
    Route("GET", "plugins", csi_volumes.list_plugins, cluster("plugin", "list")),
    Route("GET", "plugin/csi/{id}", csi_volumes.read_plugin, _READ_PLUGINS),
)
