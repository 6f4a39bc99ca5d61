"""The `/v1/client` routes that a node answers: statistics, metadata, signals, restarts and GC."""

from aiohttp import web

from steppe.api.relaying.node_calls import call_node, chosen_node, node_of_allocation
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.model.errors import Invalid
from steppe.model.record import Record
from steppe.protocol import calls


class SignalRequest(Record, frozen=True, kw_only=True):
    task: str = ""
    signal: str = ""


class RestartRequest(Record, frozen=True, kw_only=True):
    task_name: str = ""
    all_tasks: bool = False


class MetaRequest(Record, frozen=True, kw_only=True):
    node_id: str = ""
    meta: dict[str, str | None] = {}


async def host_stats(request: ApiRequest) -> web.Response:
    answer = await call_node(request, chosen_node(request), calls.MeasureHost(), calls.HostMeasured)
    return reply(request, answer.stats)


async def collect_node(request: ApiRequest) -> web.Response:
    await call_node(request, chosen_node(request), calls.CollectGarbage(), calls.Done)
    return web.Response()


async def read_meta(request: ApiRequest) -> web.Response:
    answer = await call_node(request, chosen_node(request), calls.UpdateMeta(), calls.MetaUpdated)
    return reply(request, answer.meta)


async def update_meta(request: ApiRequest) -> web.Response:
    body = await request.body(MetaRequest)
    if not body.meta:
        raise Invalid("Meta is missing: give at least one key to set, or to remove with null")
    call = calls.UpdateMeta(changes=body.meta)
    answer = await call_node(request, chosen_node(request, body.node_id), call, calls.MetaUpdated)
    return reply(request, answer.meta)


async def allocation_stats(request: ApiRequest) -> web.Response:
    call = calls.MeasureAllocation(alloc_id=request.path["id"], task=request.query.get("task", ""))
    node_id = node_of_allocation(request, call.alloc_id)
    return reply(request, (await call_node(request, node_id, call, calls.AllocationMeasured)).usage)


async def signal(request: ApiRequest) -> web.Response:
    body = await request.body(SignalRequest)
    name = body.signal or "SIGKILL"
    return await _command(
        request, calls.SignalTasks(alloc_id=request.path["id"], task=body.task, signal=name)
    )


async def restart(request: ApiRequest) -> web.Response:
    body = await request.body(RestartRequest, optional=True)
    return await _command(
        request,
        calls.RestartTasks(
            alloc_id=request.path["id"], task=body.task_name, all_tasks=body.all_tasks
        ),
    )


async def collect_allocation(request: ApiRequest) -> web.Response:
    return await _command(request, calls.CollectGarbage(alloc_id=request.path["id"]))


async def _command(
    request: ApiRequest, call: calls.SignalTasks | calls.RestartTasks | calls.CollectGarbage
) -> web.Response:
    await call_node(request, node_of_allocation(request, call.alloc_id), call, calls.Done)
    return reply(request, {"Index": 0})
