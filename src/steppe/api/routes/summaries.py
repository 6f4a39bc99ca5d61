"""One small row for each service, with totals that would take a request for each."""

from collections import Counter, defaultdict

from aiohttp import web

from steppe.api.lists.paging import SortOrder
from steppe.api.reading.blocking import watch
from steppe.api.reading.listing import ListQuery, in_namespace, in_open_namespaces
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection
from steppe.model.discovery import ServiceRegistration
from steppe.model.record import Record

_BY_NAMESPACE = SortOrder("namespace", "name")


class ServiceSummary(Record, frozen=True, kw_only=True):
    namespace: str
    name: str
    tags: list[str]
    jobs: list[str]
    instances: int
    passing: int
    critical: int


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
