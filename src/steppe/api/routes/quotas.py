"""Routes for quotas and their usage. A caller who may see a namespace may see its quota."""

import base64
import hashlib
from collections.abc import Iterable
from functools import partial

from aiohttp import web
from msgspec.structs import replace

from steppe.api.errors import RecordMissing
from steppe.api.lists.paging import BY_NAME
from steppe.api.reading.blocking import watch, watch_record, watch_tables
from steppe.api.reading.listing import ListQuery
from steppe.api.replies import encode, reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection
from steppe.api.write_replies import empty_reply
from steppe.jobspec import wire
from steppe.model.quota import PoolLimit, Quota, QuotaLimit, RegionLimit, StorageLimit
from steppe.server import quotas
from steppe.state.consumption import QuotaCharge
from steppe.state.tables import State


class _LimitRequest(QuotaLimit, frozen=True, kw_only=True):
    hash: str = ""  # ignored, but present in a quota that was read and is written back
    variables_limit: int = 0  # the older name of `Storage.VariablesMB`


class _QuotaRequest(Quota, frozen=True, kw_only=True):
    limits: tuple[_LimitRequest, ...] = ()
    hash: str = ""


def may_read(request: ApiRequest) -> bool:
    """Needs `quota:read`, or any right in a namespace that has the quota."""
    return _is_visible(request, request.path["name"])


async def list_all(request: ApiRequest) -> web.Response:
    listing: ListQuery[Quota] = ListQuery(request, BY_NAME, Quota)
    index = await watch_tables(request, request.state.quotas)
    return await listing.reply(_visible(request), index, _view)


async def read(request: ApiRequest) -> web.Response:
    quota, index = await watch_record(request, request.state.quotas, request.path["name"], "quota")
    return reply(request, _view(quota), index)


async def list_usages(request: ApiRequest) -> web.Response:
    listing: ListQuery[Quota] = ListQuery(request, BY_NAME, Quota)
    index = await _watch_usage(request, [each.name for each in _visible(request)])
    return await listing.reply(_visible(request), index, partial(_usage, request.state, index))


async def read_usage(request: ApiRequest) -> web.Response:
    index = await _watch_usage(request, [request.path["name"]])
    if not (quota := request.state.quotas.get(request.path["name"])):
        raise RecordMissing("quota not found", index)
    return reply(request, _usage(request.state, index, quota), index)


async def put(request: ApiRequest) -> web.Response:
    cleaner = wire.JsonCleaner()
    body = await request.read_json(
        lambda document: wire.build(cleaner.clean(document, _QuotaRequest), _QuotaRequest)
    )
    request.check_names("name", Name=body.name)
    quota = Quota(
        name=request.path.get("name", body.name),
        description=body.description,
        limits=tuple(map(_current_form, body.limits)),
        region=request.context.agent.region,
    )
    request.audit_details["name"] = quota.name
    _, index = await request.transact(lambda tx: quotas.put(tx, quota))
    warnings = [f"{path} is not supported, and limits nothing" for path in cleaner.unknown]
    if all(each.region != quota.region for each in quota.limits):
        warnings.append(f'it has no limit for "{quota.region}", the region of this cluster')
    return reply(request, {"Warnings": "\n".join(warnings)}, index)


async def delete(request: ApiRequest) -> web.Response:
    _, index = await request.transact(lambda tx: quotas.delete(tx, request.path["name"]))
    return empty_reply(index)


def _is_visible(request: ApiRequest, name: str) -> bool:
    may, users = request.may, request.state.consumption.namespaces_of[name]
    return may.cluster("quota", "read") or any(may.see_namespace(each.name) for each in users)


def _visible(request: ApiRequest) -> Iterable[Quota]:
    return [each for each in request.state.quotas if _is_visible(request, each.name)]


async def _watch_usage(request: ApiRequest, names: Iterable[str]) -> int:
    state = request.state
    spaces = [each.name for name in names for each in state.consumption.namespaces_of[name]]
    used = (Selection(t).among("namespace", spaces) for t in (state.allocations, state.variables))
    return await watch(request, Selection(state.quotas), Selection(state.namespaces), *used)


def _current_form(given: _LimitRequest) -> QuotaLimit:
    storage = given.region_limit.storage
    storage = replace(storage, variables_mb=storage.variables_mb or given.variables_limit)
    limit = replace(given.region_limit, storage=storage)
    return QuotaLimit(region=given.region, region_limit=limit)


def _hash(record: Quota | QuotaLimit) -> str:
    """The value by which callers match a limit to its usage."""
    return base64.b64encode(hashlib.sha256(encode(record)).digest()).decode()


def _limit_view(limit: QuotaLimit, amounts: RegionLimit) -> dict[str, object]:
    return {
        "Region": limit.region,
        "RegionLimit": amounts,
        "VariablesLimit": amounts.storage.variables_mb,
        "Hash": _hash(limit),
    }


def _view(quota: Quota) -> dict[str, object]:
    return {
        "Name": quota.name,
        "Description": quota.description,
        "Limits": [_limit_view(each, each.region_limit) for each in quota.limits],
        "Hash": _hash(replace(quota, create_index=0, modify_index=0)),
        "CreateIndex": quota.create_index,
        "ModifyIndex": quota.modify_index,
    }


def _usage(state: State, index: int, quota: Quota) -> dict[str, object]:
    own = (each for each in quota.limits if each.region == quota.region)
    return {
        "Name": quota.name,
        "Used": {_hash(each): _limit_view(each, _used(state, quota)) for each in own},
        "CreateIndex": quota.create_index,
        "ModifyIndex": index,
    }


def _used(state: State, quota: Quota) -> RegionLimit:
    charge, limit = partial(state.consumption.charge, quota.name), quota.in_force
    variables_mb = -(-state.consumption.variable_bytes(quota.name) // quotas.MEBIBYTE)
    pools = (each.node_pool for each in limit.node_pools)
    return RegionLimit(
        **_amounts(charge()),
        devices=tuple(replace(each, count=0) for each in limit.devices),
        storage=StorageLimit(variables_mb=variables_mb),
        node_pools=tuple(PoolLimit(node_pool=each, **_amounts(charge(each))) for each in pools),
    )


def _amounts(charge: QuotaCharge) -> dict[str, int]:
    return {name: getattr(charge, name) for name in ("cpu", "cores", "memory_mb", "memory_max_mb")}
