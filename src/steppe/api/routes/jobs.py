"""Routes for reading, stopping and evaluating stored jobs."""

from collections.abc import Iterable, Sequence
from functools import partial
from urllib.parse import quote

from aiohttp import web
from msgspec.structs import replace

from steppe.api.lists.paging import BY_NAMESPACE
from steppe.api.lists.rows import RowFormat
from steppe.api.reading.blocking import watch, watch_record
from steppe.api.reading.listing import ListQuery, listed
from steppe.api.reading.views import job_stub
from steppe.api.relaying.causes import with_evidence
from steppe.api.replies import reply
from steppe.api.request import ApiRequest, NeedsServer
from steppe.api.watches.selections import Selection
from steppe.api.write_replies import checked_priority, eval_reply, job_reply
from steppe.model.cluster import ALL_POOL
from steppe.model.errors import Conflict, NotFound
from steppe.model.job import Job
from steppe.model.record import Record
from steppe.server import node_pools
from steppe.server.scheduling import explain
from steppe.server.scheduling.causes import diagnose
from steppe.server.scheduling.symptoms import Now
from steppe.server.workloads import jobs, run_history
from steppe.state.steps import run_cooperatively
from steppe.state.transaction import Transaction


class EvalOptions(Record, frozen=True, kw_only=True):
    force_reschedule: bool = False


class EvaluateRequest(Record, frozen=True, kw_only=True):
    job_id: str = ""
    eval_options: EvalOptions = EvalOptions()


async def list_all(request: ApiRequest) -> web.Response:
    return await _list(request, ALL_POOL)


async def of_pool(request: ApiRequest) -> web.Response:
    return await _list(request, node_pools.find(request.state, request.path["name"]).name)


async def _list(request: ApiRequest, pool: str) -> web.Response:
    state, meta = request.state, request.flag("meta")
    listing: ListQuery[Job] = ListQuery(request, BY_NAMESPACE, Job, partial(_filtered, request))
    index = await watch(
        request,
        *listed(request, Selection(state.jobs), "list-jobs"),
        *listed(request, Selection(state.summaries), "list-jobs", by="job_id"),
    )

    def narrow(jobs: Sequence[Job]) -> Iterable[Job]:
        return jobs if pool == ALL_POOL else [job for job in jobs if job.node_pool == pool]

    row_format: RowFormat[Job] = RowFormat(
        lambda job: job_stub(state, job, meta=meta),
        lambda jobs: (meta, [*map(state.summaries.get, map(state.jobs.key_of, jobs))]),
    )
    page = await listing.page_of(state.jobs, narrow, "list-jobs")
    return with_loss_warning(request, listing.send(page, index, row_format))


def with_loss_warning(request: ApiRequest, response: web.Response) -> web.Response:
    if problem := request.server.losses.problem:
        response.headers["X-Steppe-Warning"] = quote(problem, safe=' ",.:')
    return response


def _filtered(request: ApiRequest, job: Job) -> Job:
    """The job as a filter sees it. A caller who may only list jobs must not probe inside them."""
    if request.may.namespace(job.namespace, "read-job"):
        return job
    return replace(job, task_groups=(), constraints=(), affinities=(), spreads=(), payload=None)


async def read(request: ApiRequest) -> web.Response:
    job, index = await watch_record(request, request.state.jobs, request.job_key, "job")
    return reply(request, request.context.job_cache.of(job), index)


async def summary(request: ApiRequest) -> web.Response:
    summaries = request.state.summaries
    return reply(request, *await watch_record(request, summaries, request.job_key, "job"))


async def actions(request: ApiRequest) -> web.Response:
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


async def explanation(request: ApiRequest) -> web.Response:
    server, state = request.server, request.state
    if request.job_key not in state.jobs:
        server.losses.require_none()
    job = jobs.find(state, request.job_key)
    findings = await run_cooperatively(diagnose(state, job, Now(server.store.clock())))
    is_follower = server.leadership.leader and not server.leadership.is_leader
    if is_follower and any(each.symptom.evidence for each in findings):
        raise NeedsServer  # only the leader can ask the nodes
    explained = await explain.explain(server.store, job, history=request.flag("history", True))
    causes = await with_evidence(request, findings)
    if problem := server.losses.problem:
        causes = (explain.Cause(summary=f"Nothing is scheduled or stopped: {problem}"), *causes)
    return reply(request, replace(explained, causes=causes), state.index)


async def deregister(request: ApiRequest) -> web.Response:
    """With `cas`, it acts only if that is the job's `JobModifyIndex`, and else answers 409."""
    purge, no_shutdown_delay = request.flag("purge"), request.flag("no_shutdown_delay")
    priority = checked_priority(request.integer("eval_priority"))
    cas = request.optional_integer("cas")

    def work(tx: Transaction) -> jobs.JobRegistration:
        job = tx.state.jobs.get(request.job_key)
        if cas is not None and cas != (job.job_modify_index if job else 0):
            change = f"has changed, and is now at version {job.version}" if job else "is gone"
            raise Conflict(f'job "{request.path["job"]}" {change}, so nothing was done')
        return jobs.deregister(
            tx,
            request.job_key,
            purge=purge,
            no_shutdown_delay=no_shutdown_delay,
            eval_priority=priority,
        )

    try:
        stopped, index = await request.transact(work)
    except NotFound:  # scripts rely on it being safe to repeat
        if purge and request.state.latest_run(request.job_key):  # it has been collected
            await request.transact(lambda tx: run_history.purge(tx, request.job_key))
        return eval_reply(request, None, request.state.index, JobModifyIndex=0)
    return job_reply(request, stopped, index)


async def evaluate(request: ApiRequest) -> web.Response:
    body = await request.body(EvaluateRequest, optional=True)
    request.check_names("job", JobID=body.job_id)
    force = body.eval_options.force_reschedule
    evaluation, index = await request.transact(
        lambda tx: jobs.evaluate(tx, request.job_key, force_reschedule=force)
    )
    return eval_reply(request, evaluation, index, JobModifyIndex=evaluation.job_modify_index)
