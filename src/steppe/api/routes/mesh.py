"""Routes for Steppe's own service mesh: its proxies' status, its CA, and its service graph."""

from collections import defaultdict

from aiohttp import web

from steppe.api.reading.blocking import watch, watch_tables
from steppe.api.reading.listing import shows_jobs_of
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.routes import intentions
from steppe.api.watches.selections import Selection, records_of_job
from steppe.model.discovery import healthy
from steppe.model.mesh import ServiceName, StoredRoot
from steppe.server.fleet.mesh_proxies import proxy_statuses
from steppe.server.kinds.read_rules import may_read_intentions_into
from steppe.server.mesh.members import MeshMember, all_members, mesh_jobs


async def status(request: ApiRequest) -> web.Response:
    """A record for each proxy, or for each that calls `upstream`. It cannot block."""
    members = _members(request)
    if name := request.query.get("upstream"):
        members = [each for each in members if any(to.name == name for to in each.destinations)]
    proxies = await proxy_statuses(request.server.sessions, members)
    proxies.sort(key=lambda each: (each.service.namespace, each.service.name, each.alloc_id))
    return reply(request, proxies)


async def graph(request: ApiRequest) -> web.Response:
    """The mesh's `Services`, `Upstreams` (each with a `Verdict`), `Intentions` and
    `DefaultIntention`. A count or verdict that the token may not see is null.

    Built from the state alone, so that it supports blocking queries and calls no node.
    """
    state = request.state
    index = await watch(
        request,
        Selection(state.job_versions).where(uses_mesh=True),
        *(records_of_job(state.allocations, key) for key in mesh_jobs(state)),
        Selection(state.registrations),
        Selection(state.intentions),
    )
    running: dict[ServiceName, list[MeshMember]] = defaultdict(list)
    for member in all_members(state):  # of every namespace, since an upstream may be in another
        running[member.name].append(member)
    shown = [name for name in running if shows_jobs_of(request, name.namespace)]
    calls = {(name, to) for name in shown for each in running[name] for to in each.destinations}
    names = sorted({*shown, *(to for _, to in calls)}, key=str)
    verdicts = {each: _verdict(request, *each) for each in sorted(calls, key=str)}
    deciding = (each.intention for each in verdicts.values() if each and each.intention)
    answer = {
        "Services": [_service(request, name, running[name]) for name in names],
        "Upstreams": [
            {"Source": source, "Destination": destination, "Verdict": verdict}
            for (source, destination), verdict in verdicts.items()
        ],
        "Intentions": list(dict.fromkeys([*intentions.visible(request), *deciding])),
        "DefaultIntention": request.server.config.mesh.default_intention,
    }
    return reply(request, answer, index)


async def list_roots(request: ApiRequest) -> web.Response:
    """The roots of the mesh's CA, with their certificates."""
    index = await watch_tables(request, request.state.mesh_roots)
    return reply(request, list(map(_root, request.server.authority.roots)), index)


async def rotate(request: ApiRequest) -> web.Response:
    """Starts a rotation of the mesh's CA."""
    root, index = await request.transact(request.server.authority.rotate)
    return reply(request, _root(root), index)


def _members(request: ApiRequest) -> list[MeshMember]:
    members = all_members(request.state)
    return [each for each in members if shows_jobs_of(request, each.allocation.namespace)]


def _service(
    request: ApiRequest, name: ServiceName, members: list[MeshMember]
) -> dict[str, object]:
    """What the caller may not see is null."""
    may_read = request.may.namespace(name.namespace, "read-job")
    registered = request.state.instances_of_service[name.namespace, name.name]
    serving = healthy([each for each in registered if each.proxy_port])
    kind = "ingress" if may_read and any(each.is_ingress for each in members) else "sidecar"
    may_count = request.may.namespace(name.namespace, "read-services")
    return {
        "Service": name,
        "Kind": kind,
        "JobIDs": sorted({each.allocation.job_id for each in members}) if may_read else None,
        "TakesCalls": any(each.port for each in registered) and kind == "sidecar",
        "Instances": len(registered) if may_count else None,
        "Healthy": len(serving) if may_count else None,
    }


def _verdict(
    request: ApiRequest, source: ServiceName, destination: ServiceName
) -> intentions.IntentionDecision | None:
    is_seen = may_read_intentions_into(request.may, destination)
    return intentions.decision_for(request, source, destination) if is_seen else None


def _root(root: StoredRoot) -> dict[str, object]:
    return {
        "ID": root.id,
        "State": root.state,
        "Until": root.until,
        "TrustDomain": root.trust_domain,
        "Certificate": root.certificate,
        "CreateTime": root.create_time,
        "CreateIndex": root.create_index,
        "ModifyIndex": root.modify_index,
    }
