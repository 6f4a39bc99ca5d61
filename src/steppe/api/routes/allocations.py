"""Routes for allocations, answered from the servers' state."""

from collections.abc import Callable
from functools import partial

from aiohttp import web

from steppe.api.lists.rows import RowFormat
from steppe.api.reading.blocking import watch, watch_record
from steppe.api.reading.listing import (
    ListQuery,
    listed,
    of_current_job,
    of_job_selections,
    order_of_ids,
    permitted,
)
from steppe.api.reading.views import AllocationView, allocation_stub, allocation_view
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection
from steppe.api.write_replies import eval_reply
from steppe.model.allocation import Allocation
from steppe.model.errors import Invalid
from steppe.server.fleet import allocations
from steppe.server.scheduling import deployments


async def list_all(request: ApiRequest) -> web.Response:
    state, listing = request.state, _listing(request)
    resources, task_states = request.flag("resources"), request.flag("task_states", default=True)
    index = await watch(request, *listed(request, Selection(state.allocations)))
    row_format: RowFormat[Allocation] = RowFormat(
        lambda each: allocation_stub(state, each, resources, task_states),
        lambda _: (resources, task_states),
    )
    page = await listing.page_of(state.allocations, capability="read-job")
    return listing.send(page, index, row_format)


async def of_job(request: ApiRequest) -> web.Response:
    of_name = request.state.allocations_of_job
    watched = of_job_selections(request, request.state.allocations)
    return await _stubs(
        request, lambda: of_current_job(request, of_name[request.job_key]), *watched
    )


async def of_evaluation(request: ApiRequest) -> web.Response:
    state, eval_id = request.state, request.path["id"]

    def placed() -> list[Allocation]:
        evaluation = state.evaluations.get(eval_id)
        of_job = state.allocations_of_job[evaluation.job_key] if evaluation else ()
        return [each for each in of_job if each.eval_id == eval_id]

    return await _stubs(request, placed, Selection(state.allocations).where(eval_id=eval_id))


async def of_deployment(request: ApiRequest) -> web.Response:
    def members() -> list[Allocation]:
        deployment = request.state.deployments.get(request.path["id"])
        return deployments.members(request.state, deployment) if deployment else []

    watched = Selection(request.state.allocations).where(deployment_id=request.path["id"])
    return await _stubs(request, members, watched)


async def on_node(request: ApiRequest) -> web.Response:
    """Lists whole allocations, where every other list has stubs."""
    state, listing, node_id = request.state, _listing(request), request.path["id"]
    on = state.allocations_on_node
    index = await watch(request, Selection(state.allocations).where(node_id=node_id))
    return await listing.reply(
        permitted(request, on[node_id]), index, lambda each: allocation_view(state, each)
    )


async def read(request: ApiRequest) -> web.Response:
    state = request.state
    allocation, index = await watch_record(request, state.allocations, request.path["id"], "alloc")
    return reply(request, allocation_view(state, allocation), index)


async def stop(request: ApiRequest) -> web.Response:
    options = {name: request.flag(name) for name in ("no_shutdown_delay", "reschedule")}
    evaluation, index = await request.transact(
        lambda tx: allocations.stop(tx, request.path["id"], **options)
    )
    return eval_reply(request, evaluation, index)


def _listing(request: ApiRequest) -> ListQuery[Allocation]:
    """Filter on the stored record if possible, since an `AllocationView` is slow to build."""
    order, state = order_of_ids(request), request.state
    try:
        return ListQuery(request, order, Allocation)
    except Invalid:
        return ListQuery(request, order, AllocationView, partial(allocation_view, state))


async def _stubs(
    request: ApiRequest, chosen: Callable[[], list[Allocation]], *watched: Selection
) -> web.Response:
    state, listing = request.state, _listing(request)
    index = await watch(request, *watched)
    return await listing.reply(chosen(), index, lambda each: allocation_stub(state, each))
