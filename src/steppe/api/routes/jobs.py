"""Reading, stopping and evaluating stored jobs."""

from collections.abc import Iterable, Sequence
from functools import partial

from aiohttp import web
from msgspec.structs import replace

from steppe.api.reading.blocking import watch_record, watch_tables
from steppe.api.reading.listing import Listing, in_namespace
from steppe.api.reading.paging import BY_NAMESPACE
from steppe.api.reading.rows import View
from steppe.api.reading.views import job_stub
from steppe.api.receipts import checked_priority, job_receipt, receipt
from steppe.api.replies import reply
from steppe.api.request import Request
from steppe.model.cluster import ALL_POOL
from steppe.model.errors import NotFound
from steppe.model.job import Job
from steppe.model.record import Record
from steppe.server import node_pools
from steppe.server.scheduling import explain
from steppe.server.workloads import jobs


class EvalOptions(Record, frozen=True, kw_only=True):
    force_reschedule: bool = False


class EvaluateRequest(Record, frozen=True, kw_only=True):
    job_id: str = ""
    eval_options: EvalOptions = EvalOptions()


async def list_all(request: Request) -> web.Response:
    return await _list(request, ALL_POOL)


async def of_pool(request: Request) -> web.Response:
    return await _list(request, node_pools.find(request.state, request.path["name"]).name)


async def _list(request: Request, pool: str) -> web.Response:
    state, meta = request.state, request.flag("meta")
    listing: Listing[Job] = Listing(request, BY_NAMESPACE, Job, partial(_filtered, request))
    index = await watch_tables(request, state.jobs, state.summaries)

    def narrow(jobs: Sequence[Job]) -> Iterable[Job]:
        found = in_namespace(request, jobs, "list-jobs")
        return found if pool == ALL_POOL else [job for job in found if job.node_pool == pool]

    view: View[Job] = View(
        lambda job: job_stub(state, job, meta=meta),
        lambda jobs: (meta, [state.summaries.get(job.key) for job in jobs]),
    )
    return listing.send(await listing.page_of(state.jobs, narrow), index, view)


def _filtered(request: Request, job: Job) -> Job:
    """A filter must not let a caller who may only list jobs guess at what is in them."""
    if request.may.namespace(job.namespace, "read-job"):
        return job
    return replace(job, task_groups=(), constraints=(), affinities=(), spreads=(), payload=None)


async def read(request: Request) -> web.Response:
    job, index = await watch_record(request, request.state.jobs, request.job_key, "job")
    return reply(request, request.context.job_texts.of(job), index)


async def summary(request: Request) -> web.Response:
    summaries = request.state.summaries
    return reply(request, *await watch_record(request, summaries, request.job_key, "job"))


async def actions(request: Request) -> web.Response:
    job, index = await watch_record(request, request.state.jobs, request.job_key, "job")
    found = [
        {
            "Name": action.name,
            "Command": action.command,
            "Args": action.args,
            "TaskGroupName": group.name,
            "TaskName": task.name,
        }
        for group in job.task_groups
        for task in group.tasks
        for action in task.actions
    ]
    return reply(request, found, index)


async def explanation(request: Request) -> web.Response:
    explained = await explain.explain(request.server.store, request.job_key)
    return reply(request, explained, request.state.index)


async def deregister(request: Request) -> web.Response:
    purge, no_shutdown_delay = request.flag("purge"), request.flag("no_shutdown_delay")
    priority = checked_priority(request.integer("eval_priority"))
    try:
        stopped, index = await request.transact(
            lambda tx: jobs.deregister(
                tx,
                request.job_key,
                purge=purge,
                no_shutdown_delay=no_shutdown_delay,
                eval_priority=priority,
            )
        )
    except NotFound:  # scripts rely on it being safe to repeat
        return receipt(request, None, request.state.index, JobModifyIndex=0)
    return job_receipt(request, stopped, index)


async def evaluate(request: Request) -> web.Response:
    body = await request.body(EvaluateRequest, optional=True)
    request.check_names("job", JobID=body.job_id)
    force = body.eval_options.force_reschedule
    evaluation, index = await request.transact(
        lambda tx: jobs.evaluate(tx, request.job_key, force_reschedule=force)
    )
    return receipt(request, evaluation, index, JobModifyIndex=evaluation.job_modify_index)
