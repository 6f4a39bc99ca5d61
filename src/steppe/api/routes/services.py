"""Routes for the services in Steppe's own service discovery, and for their checks' results."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import chain
from typing import TypeAlias

from aiohttp import web

from steppe.api.lists.paging import BY_NAMESPACE
from steppe.api.reading.blocking import last_change, watch
from steppe.api.reading.listing import (
    ListQuery,
    in_open_namespaces,
    listed,
    open_namespaces,
)
from steppe.api.relaying.node_calls import call_node, node_of_allocation
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection, records_of_job
from steppe.model.discovery import ServiceRegistration, choose, healthy, preferred
from steppe.model.errors import Invalid, NotFound
from steppe.protocol import calls
from steppe.server import services

_CHOICE = re.compile(r"([0-9]{1,9})\|(.+)", re.DOTALL)
_READ = "read-services"

_Instances: TypeAlias = Callable[[], Collection[ServiceRegistration]]


async def list_all(request: ApiRequest) -> web.Response:
    """Each namespace's services, with the tags of all their instances."""
    state, prefix = request.state, request.query.get("prefix", "")
    watched = listed(request, Selection(state.registrations), _READ, by="service_name")
    index = await watch(request, *watched)
    request.server.losses.require_none()
    namespaces, of_service = set(open_namespaces(request, _READ)), state.instances_of_service
    keys = [
        key for key in of_service.groups() if key[0] in namespaces and key[1].startswith(prefix)
    ]
    tags: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    async for some in request.context.pacer.slices(
        chain.from_iterable(of_service[k] for k in keys)
    ):
        for each in some:
            tags[each.namespace][each.service_name].update(each.tags)
    answer = [
        {
            "Namespace": namespace,
            "Services": [{"ServiceName": name, "Tags": sorted(of[name])} for name in sorted(of)],
        }
        for namespace, of in sorted(tags.items())
    ]
    return reply(request, answer, index)


async def read(request: ApiRequest) -> web.Response:
    state, name = request.state, request.path["name"]
    query = _InstanceQuery(request, is_lookup=not request.flag("all"))
    named = Selection(state.registrations).where(service_name=name)
    index = await watch(request, *in_open_namespaces(request, named, _READ))
    namespaces = open_namespaces(request, _READ)
    return await query.reply(
        lambda: [each for space in namespaces for each in state.instances_of_service[space, name]],
        index,
        named.among("namespace", namespaces),
    )


async def delete(request: ApiRequest) -> web.Response:
    name, instance_id = request.path["name"], request.path["id"]
    _, index = await request.transact(
        lambda tx: services.delete(tx, request.namespace, name, instance_id)
    )
    return reply(request, None, index)


async def of_job(request: ApiRequest) -> web.Response:
    state = request.state
    if request.job_key not in state.jobs:
        raise NotFound("job not found")

    def instances() -> list[ServiceRegistration]:
        allocations = state.allocations_of_job[request.job_key]
        return [each for owner in allocations for each in state.instances_of_allocation[owner.id]]

    query, watched = _InstanceQuery(request), records_of_job(state.registrations, request.job_key)
    return await query.reply(instances, await watch(request, watched), watched)


async def of_allocation(request: ApiRequest) -> web.Response:
    state, alloc_id = request.state, request.path["id"]
    if alloc_id not in state.allocations:
        raise NotFound("alloc not found")
    query = _InstanceQuery(request)
    watched = Selection(state.registrations).where(alloc_id=alloc_id)
    index = await watch(request, watched)
    return await query.reply(lambda: state.instances_of_allocation[alloc_id], index, watched)


async def checks(request: ApiRequest) -> web.Response:
    call = calls.ReadChecks(alloc_id=request.path["id"])
    answer = await call_node(
        request, node_of_allocation(request, call.alloc_id), call, calls.ChecksRead
    )
    return reply(request, {each.id: each for each in answer.results})


class _InstanceQuery:
    """A list of instances: `filter` applies, then health, and then either `choose` or paging."""

    def __init__(self, request: ApiRequest, *, is_lookup: bool = False) -> None:
        self._request, self._is_lookup = request, is_lookup
        self._listing: ListQuery[ServiceRegistration] = ListQuery(
            request, BY_NAMESPACE, ServiceRegistration
        )
        self._only_healthy, self._choice = request.flag("passing"), _choice(request)

    async def reply(self, instances: _Instances, index: int, selection: Selection) -> web.Response:
        """`selection` is exactly the records that `instances` gives this caller."""
        request, wanted = self._request, partial(self._wanted, instances)
        request.server.losses.require_none()
        if self._choice:
            return reply(request, choose(await wanted(), *self._choice), index)
        version = last_change(request, [selection])
        return await self._listing.shared_reply(
            wanted, index, version=version, rights=selection.groups
        )

    async def _wanted(self, instances: _Instances) -> list[ServiceRegistration]:
        found = await self._listing.filtered(list(instances()))
        if self._only_healthy:
            return healthy(found)
        return _usable(found) if self._is_lookup else found


def _usable(instances: Iterable[ServiceRegistration]) -> list[ServiceRegistration]:
    by_namespace = defaultdict(list)
    for each in instances:
        if not each.withdrawn:
            by_namespace[each.namespace].append(each)
    return [each for of_one in by_namespace.values() for each in preferred(of_one)]


def _choice(request: ApiRequest) -> tuple[int, str] | None:
    if not (text := request.query.get("choose")):
        return None
    if not (parts := _CHOICE.fullmatch(text)):
        raise Invalid(f'parameter "choose" must be a number and a key, like "2|abc", not "{text}"')
    return int(parts[1]), parts[2]
