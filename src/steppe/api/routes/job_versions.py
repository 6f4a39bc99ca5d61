"""Routes for a job's versions: diffs, sources, tags, stability and revert."""

from itertools import pairwise

from aiohttp import web

from steppe.api.access.consul_token import check_token
from steppe.api.access.guards import may_run, require
from steppe.api.errors import RecordMissing
from steppe.api.reading.blocking import watch, watch_record
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.routes.gateway_entries import register_with_entries
from steppe.api.watches.selections import Selection
from steppe.api.write_replies import job_reply
from steppe.jobspec.diff import diff_jobs, encode_diff
from steppe.model.errors import Invalid, NotFound
from steppe.model.job import Job, JobVersionTag
from steppe.model.record import Record
from steppe.server.workloads import jobs, versions
from steppe.state.transaction import Transaction


class RevertRequest(Record, frozen=True, kw_only=True):
    job_id: str = ""
    job_version: int = 0
    enforce_prior_version: int | None = None
    consul_token: str = ""


class StabilityRequest(Record, frozen=True, kw_only=True):
    job_id: str = ""
    job_version: int = 0
    stable: bool = False


class TagRequest(Record, frozen=True, kw_only=True):
    version: int | None = None  # None is the current version
    description: str = ""


async def list_versions(request: ApiRequest) -> web.Response:
    state, key, wants_diffs = request.state, request.job_key, request.flag("diffs")
    index = await watch(request, Selection(state.job_versions).where(key=key))
    if not (job := state.jobs.get(key)):
        raise RecordMissing("job not found", index)
    history = [job, *state.history(job)[1:]]  # only the job itself has its status kept current
    diffs = None
    if wants_diffs:
        base = _base_of_diffs(request, job)
        pairs = [(each, base) for each in history] if base else list(pairwise(history))
        diffs = await request.compute_in_thread(
            lambda: [encode_diff(diff_jobs(old, new, contextual=True)) for new, old in pairs]
        )
    return reply(request, {"Versions": history, "Diffs": diffs or None, "Index": index}, index)


def _base_of_diffs(request: ApiRequest, job: Job) -> Job | None:
    name, version = request.query.get("diff_tag"), request.optional_integer("diff_version")
    if name and version is not None:
        raise Invalid('give either "diff_tag" or "diff_version", not both')
    if name:
        return versions.find_tagged(request.state, job, name)
    return None if version is None else versions.find(request.state, job, version)


async def submission(request: ApiRequest) -> web.Response:
    state, number = request.state, request.optional_integer("version")
    job, index = await watch_record(request, state.jobs, request.job_key, "job")
    version = job if number is None else versions.find(state, job, number)
    if not (source := state.submissions.get(versions.key_of(version))):
        raise NotFound("job source not found")
    return reply(request, source, index)


async def revert(request: ApiRequest) -> web.Response:
    body = await request.body(RevertRequest)
    request.check_names("job", JobID=body.job_id)
    target = versions.find(
        request.state, jobs.find(request.state, request.job_key), body.job_version
    )
    require(may_run(request, target, "revert-job"))
    await check_token(request, target, body.consul_token.strip())

    def go_back(tx: Transaction) -> jobs.JobRegistration:
        registration = jobs.revert(
            tx, request.job_key, body.job_version, enforce_prior_version=body.enforce_prior_version
        )
        require(may_run(request, registration.job, "revert-job"))  # raising rolls it back
        return registration

    return job_reply(request, *await register_with_entries(request, target, go_back))


async def set_stable(request: ApiRequest) -> web.Response:
    body = await request.body(StabilityRequest)
    request.check_names("job", JobID=body.job_id)
    _, index = await request.transact(
        lambda tx: versions.set_stable(
            tx, jobs.find(tx.state, request.job_key), body.job_version, body.stable
        )
    )
    return reply(request, {"Index": index}, index)


async def tag(request: ApiRequest) -> web.Response:
    body = await request.body(TagRequest, optional=True)

    def apply(tx: Transaction) -> JobVersionTag:
        job = jobs.find(tx.state, request.job_key)
        version = job.version if body.version is None else body.version
        return versions.tag(tx, job, version, request.path["tag"], body.description)

    return reply(request, *await request.transact(apply))


async def untag(request: ApiRequest) -> web.Response:
    _, index = await request.transact(
        lambda tx: versions.untag(tx, jobs.find(tx.state, request.job_key), request.path["tag"])
    )
    return reply(request, {"Index": index}, index)
