"""Routes for the health of jobs and nodes."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Iterable

from aiohttp import web
from msgspec.structs import replace

from steppe.api.lists.paging import BY_NAMESPACE, SortOrder
from steppe.api.reading.blocking import watch, watch_tables
from steppe.api.reading.listing import ListQuery, in_namespace, in_open_namespaces
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.routes.jobs import with_loss_warning
from steppe.api.watches.selections import Selection, one_record, records_of_job
from steppe.model.errors import NotFound
from steppe.model.job import Job
from steppe.model.time import SECOND, Instant
from steppe.server.fleet import node_health
from steppe.server.fleet.node_health import NodeHealth
from steppe.server.scheduling.health import WORST_FIRST, JobHealth
from steppe.server.scheduling.health_cache import HealthCache

_TIMER_SLACK = 0.01  # in seconds: a timer may fire a little early
_JOB_ORDERS = {
    "namespace": BY_NAMESPACE,
    "name": SortOrder("name", "namespace", "id"),
    "health": SortOrder("severity", "namespace", "id"),
    "type": SortOrder("type", "namespace", "id"),
    "priority": SortOrder("priority", "namespace", "id"),
    "submitted": SortOrder("submit_time", "namespace", "id"),
}
_NODE_ORDERS = {
    "name": SortOrder("name", "id"),
    "health": SortOrder("severity", "name", "id"),
    "datacenter": SortOrder("datacenter", "name", "id"),
    "pool": SortOrder("node_pool", "name", "id"),
}


async def of_job(request: ApiRequest) -> web.Response:
    """The job's `Health` and its `Cause`, and how many of its `Wanted` copies are `Ready`,
    `Complete` and `Failed`, in all and for each of its `Groups`."""
    cache, key = _cache(request), request.job_key

    async def current() -> JobHealth:
        if not (found := await _healths(request, filter(None, [request.state.jobs.get(key)]))):
            raise NotFound("job not found")
        return found[0]

    watched = _sources(request, await current())  # which also finds when it lapses
    await _until(request, cache.next_lapse(key), watch(request, *watched))
    index = _index(cache)
    return reply(request, await current(), index)


def _sources(request: ApiRequest, job: JobHealth) -> list[Selection]:
    """The records from which one job's health is derived."""
    jobs, tables, key = request.state.jobs, _cache(request).tables_by_job, request.job_key
    found = [one_record(jobs, key), *(records_of_job(each, key) for each in tables)]
    if job.parent_id:
        found.append(one_record(jobs, (job.namespace, job.parent_id)))
    if job.periodic or job.parameterized_job:
        found.append(Selection(jobs).where(namespace=job.namespace, parent_id=job.id))
        own = (Selection(each).where(namespace=job.namespace) for each in tables)
        found += (each.starting("job_id", f"{job.id}/") for each in own)
    return found


async def of_jobs(request: ApiRequest) -> web.Response:
    """Each job's health. `sort` is `namespace`, `name`, `health` (worst first), `type`, `priority`
    or `submitted`. `Cause` is empty without `read-job`."""
    order = _JOB_ORDERS[request.choice("sort", tuple(_JOB_ORDERS), "namespace")]
    listing: ListQuery[JobHealth] = ListQuery(request, order, JobHealth)
    healths, index = await _listed(request)
    return await listing.reply(healths, index)


async def count_jobs(request: ApiRequest) -> web.Response:
    """How many jobs have each health, of those that pass the `filter`."""
    listing: ListQuery[JobHealth] = ListQuery(request, BY_NAMESPACE, JobHealth)
    healths, index = await _listed(request)
    counts = Counter(each.health for each in await listing.filtered(healths))
    response = reply(request, {health: counts[health] for health in WORST_FIRST}, index)
    return with_loss_warning(request, response)


async def of_nodes(request: ApiRequest) -> web.Response:
    """Each node's `Health` and its `Cause`, and the CPU, memory and disk that allocations hold.
    `sort` is `name`, `health` (worst first), `datacenter` or `pool`."""
    state = request.state
    order = _NODE_ORDERS[request.choice("sort", tuple(_NODE_ORDERS), "name")]
    listing: ListQuery[NodeHealth] = ListQuery(request, order, NodeHealth)
    index = await watch_tables(request, state.nodes, state.allocations)
    parts = request.context.pacer.slices(state.nodes)
    healths = [node_health.assess(state, node) async for part in parts for node in part]
    return await listing.reply(healths, index)


async def _listed(request: ApiRequest) -> tuple[list[JobHealth], int]:
    cache = _cache(request)

    def jobs() -> Iterable[Job]:
        return in_namespace(request, request.state.jobs, "list-jobs")

    if request.integer("index"):
        tables = map(Selection, cache.tables)
        watched = [it for each in tables for it in in_open_namespaces(request, each, "list-jobs")]
        await _healths(request, jobs())  # to learn when the first of them lapses
        await _until(request, cache.next_lapse(), watch(request, *watched))
    index = _index(cache)
    healths = await _healths(request, jobs())
    # A cause tells of what is inside a job, which a caller who may only list jobs must not learn.
    names = (each.name for each in request.state.namespaces)
    if closed := {each for each in names if not request.may.namespace(each, "read-job")}:
        healths = [replace(e, cause="") if e.namespace in closed else e for e in healths]
    return healths, index


async def _healths(request: ApiRequest, jobs: Iterable[Job]) -> list[JobHealth]:
    cache, pacer, now = _cache(request), request.context.pacer, request.server.store.clock()
    found = []
    async for part in pacer.slices(jobs):
        for listed in part:
            if health := cache.cached(listed.key, now):
                found.append(health)
                continue
            await pacer.pace()
            if job := request.state.jobs.get(listed.key):
                found.append(await pacer.run(cache.derive(job)))
    return found


async def _until(request: ApiRequest, lapse: Instant | None, change: Awaitable[int]) -> None:
    """Health also changes with time, as when a crash is long past. No commit tells of that."""
    seconds = lapse and (lapse - request.server.store.clock()) / SECOND + _TIMER_SLACK
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await change


def _index(cache: HealthCache) -> int:
    return max(table.index for table in cache.tables)


def _cache(request: ApiRequest) -> HealthCache:
    context = request.context
    context.health_cache = context.health_cache or HealthCache(request.server.store)
    return context.health_cache
