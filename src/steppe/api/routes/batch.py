"""Routes for the batch queue, a job's steps, and the history of its runs with their logs."""

from collections.abc import Iterator
from operator import attrgetter

from aiohttp import web
from msgspec.structs import replace

from steppe.api.access.guards import may_run, require
from steppe.api.lists.paging import SortOrder
from steppe.api.reading.blocking import watch
from steppe.api.reading.listing import ListQuery, shows_jobs_of
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.routes import files
from steppe.api.watches.selections import Selection, one_record, records_of_job
from steppe.api.write_replies import job_reply
from steppe.model.errors import NotFound
from steppe.model.features import RUNS
from steppe.model.job import JobKey
from steppe.model.record import Record
from steppe.model.release import features_of
from steppe.model.run import Run
from steppe.model.time import Instant
from steppe.server.scheduling import queue_listing
from steppe.server.scheduling.steps import steps_of
from steppe.server.workloads import jobs, run_history
from steppe.state.endings import is_over
from steppe.state.steps import run_cooperatively
from steppe.state.tables import State
from steppe.state.transaction import Transaction

MOST_LOG_SOURCES = 10_000  # the latest

_BY_END = SortOrder("create_index", "job_id")


class RerunRequest(Record, frozen=True, kw_only=True):
    job_id: str = ""
    failed: bool = False
    job_modify_index: int = 0  # if given, the job must not have changed since


class LogSource(Record, frozen=True, kw_only=True):
    """An allocation that may have logs: one that is stored, or one that a run remembers."""

    job_id: str
    alloc_id: str
    name: str
    node_id: str
    tasks: tuple[str, ...]
    time: Instant
    is_over: bool


async def queue(request: ApiRequest) -> web.Response:
    """Each waiting job's `Position`, `Namespace`, `JobID`, `Priority` and `Reason`. Positions
    count all namespaces, and jobs that wait only for a dependency come last.
    """
    state = request.state
    most, first = request.integer("per_page") or None, request.integer("next_token")
    queued = Selection(state.evaluations).where(is_queued=True)
    index = await watch(request, queued, Selection(state.workflows))
    waiting = await run_cooperatively(queue_listing.in_order(state, request.server.store.clock()))
    readable = {each.name for each in state.namespaces if shows_jobs_of(request, each.name)}
    shown = [each for each in enumerate(waiting, 1) if each[1].namespace in readable]
    shown = [each for each in shown if each[0] >= first]
    rows = [
        queue_listing.describe(state, job, position)
        async for part in request.context.pacer.slices(shown[:most], 500)
        for position, job in part
    ]
    return reply(request, rows, index, str(shown[most][0]) if most and shown[most:] else "")


async def steps(request: ApiRequest) -> web.Response:
    """`Outcome`, and `Steps`, each with `Group`, `DependsOn`, `State`, `Reason` and `Outputs`."""
    state, key = request.state, request.job_key
    index = await watch(
        request,
        one_record(state.jobs, key),
        one_record(state.workflows, key),
        records_of_job(state.allocations, key),
        records_of_job(state.evaluations, key).where(status="blocked"),
    )
    return reply(request, steps_of(state, jobs.find(state, key)), index)


async def runs(request: ApiRequest) -> web.Response:
    """The runs, oldest first, with their `Steps` and `Attempts`. It takes `failed=true`."""
    state, key, only_failed = request.state, request.job_key, request.flag("failed")
    listing: ListQuery[Run] = ListQuery(request, _BY_END, Run)
    index = await watch(request, *_runs_of(state, key))
    found = run_history.runs_of(state, key)
    if not found:
        jobs.find(state, key)
    return await listing.reply(
        [e for e in found if e.outcome == "failed" or not only_failed], index
    )


async def rerun(request: ApiRequest) -> web.Response:
    """Runs a finished job again. With `"Failed": true`, only what failed or was skipped. With a
    `JobModifyIndex`, it is refused if the job has changed since.
    """
    body = await request.body(RerunRequest, optional=True)
    request.check_names("job", JobID=body.job_id)
    require(may_run(request, jobs.find(request.state, request.job_key), "register-job"))

    def work(tx: Transaction) -> jobs.JobRegistration:
        jobs.check_unchanged(jobs.find(tx.state, request.job_key), body.job_modify_index)
        return jobs.rerun(tx, request.job_key, only_failed=body.failed)

    return job_reply(request, *await request.transact(work))


async def log_sources(request: ApiRequest) -> web.Response:
    """The allocations that may have logs, with their `Tasks`."""
    state, key = request.state, request.job_key
    of_children = (
        Selection(state.allocations).where(namespace=key[0]).starting("job_id", f"{key[1]}/")
    )
    index = await watch(
        request, records_of_job(state.allocations, key), of_children, *_runs_of(state, key)
    )
    found = {each.alloc_id: each for each in sources_of(state, key)}
    if not (found or state.latest_run(key)):
        jobs.find(state, key)
    in_order = sorted(found.values(), key=attrgetter("time", "name"))
    return reply(request, in_order[-MOST_LOG_SOURCES:], index)


async def log(request: ApiRequest) -> web.StreamResponse:
    """One log as text, by `alloc`, `task`, `type` and `follow`, also of a collected allocation.
    Following ends with the task.
    """
    state, alloc_id = request.state, request.required("alloc")
    source = next((e for e in sources_of(state, request.job_key) if e.alloc_id == alloc_id), None)
    if not source:
        raise NotFound(f'job "{request.path["job"]}" has no allocation "{alloc_id}"')
    call, node = files.logs_call(request, alloc_id), state.nodes.get(source.node_id)
    if call.follow and node and RUNS in features_of(node):
        call = replace(call, until_dead=True)
    return await files.send(request, call, source.node_id, plain=True)


def _runs_of(state: State, key: JobKey) -> list[Selection]:
    of_children = Selection(state.runs).where(namespace=key[0], parent_id=key[1])
    return [records_of_job(state.runs, key), of_children]


def sources_of(state: State, key: JobKey) -> Iterator[LogSource]:
    for run in run_history.runs_of(state, key):
        for attempt in run.attempts:
            yield LogSource(
                job_id=run.job_id,
                alloc_id=attempt.alloc_id,
                name=attempt.name,
                node_id=attempt.node_id,
                tasks=attempt.tasks,
                time=attempt.start_time or attempt.end_time,
                is_over=True,
            )
    for job in filter(None, (state.jobs.get(key), *state.children_of_job[key])):
        for each in state.allocations_of_job[job.key]:
            if each.job_create_index == job.create_index:
                yield LogSource(
                    job_id=job.id,
                    alloc_id=each.id,
                    name=each.name,
                    node_id=each.node_id,
                    tasks=tuple(each.allocated_resources.tasks),
                    time=each.create_time,
                    is_over=is_over(state, each),
                )
