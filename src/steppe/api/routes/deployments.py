"""Routes for reading deployments, and for promoting, pausing or failing them by hand."""

from collections.abc import Callable
from operator import attrgetter

from aiohttp import web

from steppe.api.lists.rows import RowFormat
from steppe.api.reading.blocking import watch, watch_record
from steppe.api.reading.listing import (
    ListQuery,
    listed,
    of_current_job,
    of_job_selections,
    order_of_ids,
)
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection
from steppe.api.write_replies import eval_reply
from steppe.model.deployment import Deployment
from steppe.model.errors import Invalid
from steppe.model.record import Record
from steppe.server.scheduling import deployments
from steppe.state.transaction import Transaction


class DeploymentRequest(Record, frozen=True, kw_only=True):
    deployment_id: str = ""


class PromoteRequest(DeploymentRequest, frozen=True, kw_only=True):
    all: bool = False
    groups: tuple[str, ...] = ()


class PauseRequest(DeploymentRequest, frozen=True, kw_only=True):
    pause: bool = False


class HealthRequest(DeploymentRequest, frozen=True, kw_only=True):
    healthy_allocation_ids: tuple[str, ...] = ()
    unhealthy_allocation_ids: tuple[str, ...] = ()


async def list_all(request: ApiRequest) -> web.Response:
    listing = _listing(request)
    index = await watch(request, *listed(request, Selection(request.state.deployments)))
    page = await listing.page_of(request.state.deployments, capability="read-job")
    return listing.send(page, index, RowFormat())


async def of_job(request: ApiRequest) -> web.Response:
    listing = _listing(request)
    return await listing.reply(*await _watch_job(request))


async def latest_of_job(request: ApiRequest) -> web.Response:
    found, index = await _watch_job(request)
    return reply(request, max(found, key=attrgetter("create_index"), default=None), index)


async def read(request: ApiRequest) -> web.Response:
    table = request.state.deployments
    return reply(request, *await watch_record(request, table, request.path["id"], "deployment"))


async def promote(request: ApiRequest) -> web.Response:
    body = await request.body(PromoteRequest)
    if not (body.all or body.groups):
        raise Invalid('say what to promote: send {"All": true} or {"Groups": [...]}')
    groups = () if body.all else body.groups
    return await _update(request, body, lambda tx, key: deployments.promote(tx, key, groups))


async def pause(request: ApiRequest) -> web.Response:
    body = await request.body(PauseRequest)
    return await _update(request, body, lambda tx, key: deployments.pause(tx, key, body.pause))


async def fail(request: ApiRequest) -> web.Response:
    return await _update(
        request, await request.body(DeploymentRequest, optional=True), deployments.fail
    )


async def set_health(request: ApiRequest) -> web.Response:
    body = await request.body(HealthRequest)
    alloc_ids = body.healthy_allocation_ids, body.unhealthy_allocation_ids
    if not any(alloc_ids):
        raise Invalid("name an allocation in HealthyAllocationIDs or UnhealthyAllocationIDs")
    return await _update(request, body, lambda tx, key: deployments.set_health(tx, key, *alloc_ids))


def _listing(request: ApiRequest) -> ListQuery[Deployment]:
    return ListQuery(request, order_of_ids(request), Deployment)


async def _watch_job(request: ApiRequest) -> tuple[list[Deployment], int]:
    state = request.state
    index = await watch(request, *of_job_selections(request, state.deployments))
    return of_current_job(request, state.deployments_of_job[request.job_key]), index


async def _update(
    request: ApiRequest,
    body: DeploymentRequest,
    work: Callable[[Transaction, str], deployments.DeploymentUpdate],
) -> web.Response:
    request.check_names("id", DeploymentID=body.deployment_id)
    update, index = await request.transact(lambda tx: work(tx, request.path["id"]))
    return eval_reply(
        request,
        update.evaluation,
        index,
        DeploymentModifyIndex=update.deployment.modify_index,
        RevertedJobVersion=update.reverted_job_version,
    )
