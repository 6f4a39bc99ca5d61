"""Routes for dynamic host volumes and their sticky claims."""

import asyncio
import contextlib
from collections.abc import Sequence
from functools import partial

from aiohttp import web
from msgspec.structs import asdict, replace

from steppe.api.access.guards import require
from steppe.api.errors import RecordMissing
from steppe.api.lists.paging import BY_NAMESPACE
from steppe.api.lists.rows import RowFormat
from steppe.api.reading.blocking import watch, watch_record
from steppe.api.reading.listing import (
    ListQuery,
    in_namespace,
    listed,
    permitted,
    visible,
)
from steppe.api.reading.views import AllocationStub, allocation_stub
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection
from steppe.model.errors import Conflict, Invalid, NotFound, SteppeError
from steppe.model.host_volume import DynamicHostVolume, StickyClaim
from steppe.model.record import Record
from steppe.protocol.calls import CreateHostVolume, DeleteHostVolume, Done, HostVolumeCreated
from steppe.server.kinds.catalog import HOST_VOLUMES
from steppe.server.storage import host_volumes
from steppe.state.transaction import Transaction

_READY_SECONDS = 2


class VolumeRequest(Record, frozen=True, kw_only=True):
    volume: DynamicHostVolume = DynamicHostVolume()


class VolumeView(DynamicHostVolume, frozen=True, kw_only=True):
    allocations: list[AllocationStub]


async def list_all(request: ApiRequest) -> web.Response:
    listing: ListQuery[DynamicHostVolume] = ListQuery(request, BY_NAMESPACE, DynamicHostVolume)
    node, pool = request.query.get("node_id", ""), request.query.get("node_pool", "")
    table = request.state.host_volumes
    watched = Selection(table).where_given(node_id=node, node_pool=pool)
    index = await watch(request, *listed(request, watched, "host-volume-read"))

    def narrow(some: Sequence[DynamicHostVolume]) -> list[DynamicHostVolume]:
        volumes = visible(request, HOST_VOLUMES, some)
        return [e for e in volumes if node in ("", e.node_id) and pool in ("", e.node_pool)]

    return listing.send(await listing.page_of(table, narrow), index, RowFormat())


async def read(request: ApiRequest) -> web.Response:
    state = request.state
    volume, index = await watch_record(request, state.host_volumes, request.path["id"], "volume")
    if not list(visible(request, HOST_VOLUMES, [volume])):
        raise RecordMissing("volume not found", state.host_volumes.index)
    users = permitted(request, state.volume_users[volume.namespace, volume.id])
    stubs = [allocation_stub(state, each) for each in users]
    return reply(request, VolumeView(**asdict(volume), allocations=stubs), index)


async def create(request: ApiRequest) -> web.Response:
    asked = await _asked(request, "host-volume-create")
    if not asked.plugin_id:
        raise Invalid('plugin_id is required. The built-in plugin is "mkdir"')
    return await _make(request, replace(asked, host_path="", capacity_bytes=0))


async def register(request: ApiRequest) -> web.Response:
    asked = await _asked(request, "host-volume-register")
    return await _make(request, replace(asked, plugin_id="", constraints=()))


async def delete(request: ApiRequest) -> web.Response:
    """With `force`, the volume of a node that is not connected is forgotten, and stays there."""
    sessions, volume_id, force = request.server.sessions, request.path["id"], request.flag("force")
    begin = partial(host_volumes.begin_deletion, namespace=request.namespace, volume_id=volume_id)
    volume, _ = await request.transact(begin)
    try:
        if volume.node_id in sessions:
            await sessions.ask(volume.node_id, DeleteHostVolume(volume=volume), Done)
        elif not force:
            raise Conflict("the volume's node is not connected. If it is gone for good, use -force")
    except SteppeError:
        await request.transact(partial(host_volumes.finish, made=volume))
        raise
    _, index = await request.transact(partial(host_volumes.delete, volume_id=volume_id))
    return reply(request, {"Index": index}, index)


async def list_claims(request: ApiRequest) -> web.Response:
    listing: ListQuery[StickyClaim] = ListQuery(request, BY_NAMESPACE, StickyClaim)
    wanted = [request.query.get(each, "") for each in ("job_id", "task_group", "volume_name")]

    def is_chosen(claim: StickyClaim) -> bool:
        own = claim.job_id, claim.task_group_name, claim.volume_name
        return all(asked in ("", value) for asked, value in zip(wanted, own, strict=True))

    watched = Selection(request.state.sticky_claims).where_given(job_id=wanted[0])
    index = await watch(request, *listed(request, watched, "host-volume-read"))
    claims = in_namespace(request, request.state.sticky_claims, "host-volume-read")
    return await listing.reply(filter(is_chosen, claims), index)


async def delete_claim(request: ApiRequest) -> web.Response:
    def work(tx: Transaction) -> None:
        claim = tx.state.sticky_claims.get(request.path["id"])
        if not claim or claim.namespace != request.namespace:
            raise NotFound("claim not found")
        tx.delete(tx.state.sticky_claims, claim.id)

    _, index = await request.transact(work)
    return reply(request, {"Index": index}, index)


async def _asked(request: ApiRequest, capability: str) -> DynamicHostVolume:
    volume = (await request.body(VolumeRequest)).volume
    request.check_names("id", ID=volume.id)
    volume = replace(volume, namespace=volume.namespace or request.namespace)
    request.audit_details |= {"namespace": volume.namespace, "name": volume.name}
    require(request.may.namespace(volume.namespace, capability))
    return volume


async def _make(request: ApiRequest, asked: DynamicHostVolume) -> web.Response:
    sessions, state = request.server.sessions, request.state
    volume, _ = await request.transact(partial(host_volumes.begin, asked=asked))
    try:
        made = await sessions.ask(
            volume.node_id, CreateHostVolume(volume=volume), HostVolumeCreated
        )
    except SteppeError:
        if not asked.id and volume.node_id in sessions:  # or else it may have been made
            await request.transact(partial(host_volumes.delete, volume_id=volume.id))
        raise
    volume, _ = await request.transact(partial(host_volumes.finish, made=made.volume))

    def latest() -> DynamicHostVolume:
        return state.host_volumes.get(volume.id) or volume

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_READY_SECONDS):
            await request.server.store.wait_for(
                [state.host_volumes], lambda: latest().state == "ready"
            )
    return reply(request, {"Volume": latest(), "Warnings": ""}, state.index)
