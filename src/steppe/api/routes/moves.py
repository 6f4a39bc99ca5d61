"""Routes that replace a job's healthy allocations: rebalance and redeploy."""

from functools import partial

from aiohttp import web

from steppe.api.access.guards import may_run, require
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.write_replies import job_reply
from steppe.model.errors import Conflict
from steppe.model.record import Record
from steppe.scheduler.rebalance import Move
from steppe.server.fleet import rebalancing
from steppe.server.workloads import jobs
from steppe.state.transaction import Transaction


class RedeployRequest(Record, frozen=True, kw_only=True):
    job_id: str = ""
    job_modify_index: int = 0  # if given, the job must not have changed since


class RebalanceRequest(Record, frozen=True, kw_only=True):
    job_id: str = ""
    moves: tuple[Move, ...] | None = None  # those that the caller has agreed to


async def plan_rebalance(request: ApiRequest) -> web.Response:
    """The `Moves` that would be made, and the `FixedGroups` that stay with their data."""
    state = request.state
    found = await rebalancing.plan(state, jobs.find(state, request.job_key))
    return reply(request, found, state.index)


async def rebalance(request: ApiRequest) -> web.Response:
    """Begins the moves. With `Moves` in the body, it does so only if those are still the best."""
    body = await request.body(RebalanceRequest, optional=True)
    request.check_names("job", JobID=body.job_id)
    job = jobs.find(request.state, request.job_key)
    found = await rebalancing.plan(request.state, job)
    if body.moves not in (None, found.moves):
        raise Conflict("the cluster has changed, and other moves are best now: look again")
    _, index = await request.transact(partial(rebalancing.begin, job, found.moves))
    return reply(request, found, index)


async def redeploy(request: ApiRequest) -> web.Response:
    """Makes a new version of an unchanged job, which replaces every allocation. With a
    `JobModifyIndex` in the body, it is refused if the job has changed since.
    """
    body = await request.body(RedeployRequest, optional=True)
    request.check_names("job", JobID=body.job_id)
    require(may_run(request, jobs.find(request.state, request.job_key), "register-job"))

    def work(tx: Transaction) -> jobs.JobRegistration:
        jobs.check_unchanged(jobs.find(tx.state, request.job_key), body.job_modify_index)
        return jobs.redeploy(tx, request.job_key)

    return job_reply(request, *await request.transact(work))
