"""One small row for each service and each node, with totals that would take a request for each."""

from collections import Counter, defaultdict

from aiohttp import web

from steppe.api.lists.paging import BY_ID, SortOrder
from steppe.api.reading.blocking import watch, watch_tables
from steppe.api.reading.listing import ListQuery, in_namespace, in_open_namespaces
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection
from steppe.model.discovery import ServiceRegistration
from steppe.model.node import Node
from steppe.model.record import Record
from steppe.state.usage import NodeUsage

_BY_NAMESPACE = SortOrder("namespace", "name")


class ServiceSummary(Record, frozen=True, kw_only=True):
    namespace: str
    name: str
    tags: list[str]
    jobs: list[str]
    instances: int
    passing: int
    critical: int


class NodeSummary(Record, frozen=True, kw_only=True):
    """What live allocations hold on a node, and what they may hold in all."""

    id: str
    name: str
    datacenter: str
    node_pool: str
    status: str
    takes_work: bool
    allocations: int
    cpu: int
    memory_mb: int
    disk_mb: int
    usable_cpu: int
    usable_memory_mb: int
    usable_disk_mb: int


async def of_services(request: ApiRequest) -> web.Response:
    """Each service with its jobs, its tags, and how many of its instances pass their checks."""
    listing: ListQuery[ServiceSummary] = ListQuery(request, _BY_NAMESPACE, ServiceSummary)
    state, pacer = request.state, request.context.pacer
    watched = in_open_namespaces(request, Selection(state.registrations), "read-services")
    index = await watch(request, *watched)
    request.server.losses.require_none()
    by_service = defaultdict(list)
    async for some in pacer.slices(state.registrations):
        for each in in_namespace(request, some, "read-services"):
            by_service[each.namespace, each.service_name].append(each)
    rows = [_service(each) async for some in pacer.slices(by_service.values()) for each in some]
    return await listing.reply(rows, index)


async def of_nodes(request: ApiRequest) -> web.Response:
    """The CPU, memory and disk that allocations hold on each node, and that they may use."""
    listing: ListQuery[NodeSummary] = ListQuery(request, BY_ID, NodeSummary)
    state, pacer = request.state, request.context.pacer
    index = await watch_tables(request, state.nodes, state.allocations)
    rows = [_node(e, state.usage[e.id]) async for some in pacer.slices(state.nodes) for e in some]
    return await listing.reply(rows, index)


def _service(instances: list[ServiceRegistration]) -> ServiceSummary:
    health = Counter(each.health for each in instances)
    return ServiceSummary(
        namespace=instances[0].namespace,
        name=instances[0].service_name,
        tags=sorted({tag for each in instances for tag in each.tags}),
        jobs=sorted({each.job_id for each in instances}),
        instances=len(instances),
        passing=health["passing"],
        critical=health["critical"],
    )


def _node(node: Node, held: NodeUsage) -> NodeSummary:
    return NodeSummary(
        id=node.id,
        name=node.name,
        datacenter=node.datacenter,
        node_pool=node.node_pool,
        status=node.status,
        takes_work=node.takes_work,
        allocations=held.allocations,
        cpu=held.cpu,
        memory_mb=held.memory_mb,
        disk_mb=held.disk_mb,
        usable_cpu=node.usable_cpu,
        usable_memory_mb=node.usable_memory_mb,
        usable_disk_mb=node.usable_disk_mb,
    )
