"""Routes that take a job from the caller: parse, validate, plan and register."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec
from aiohttp import web

from steppe.api.access import consul_token
from steppe.api.access.guards import may_run, require
from steppe.api.reading.listing import permitted
from steppe.api.reading.views import allocation_stub
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.routes.gateway_entries import register_with_entries
from steppe.api.routes.ingress import check_ingress
from steppe.api.write_replies import checked_priority, job_reply
from steppe.jobspec import wire
from steppe.jobspec.admit import InvalidJob, admit
from steppe.jobspec.canonical import canonical_job
from steppe.jobspec.diff import encode_diff
from steppe.jobspec.validate import validate_job
from steppe.jobspec.write_back import is_written_back, with_dropped_fields
from steppe.model.errors import Invalid
from steppe.model.job import Job
from steppe.model.job_status import JobSubmission
from steppe.model.record import Record
from steppe.model.time import to_datetime
from steppe.server.autoscaling.admission import check_policies, with_chosen_counts
from steppe.server.scheduling.preview import preview
from steppe.server.workloads import admission, jobs


class ParseRequest(Record, frozen=True, kw_only=True):
    job_hcl: str = msgspec.field(name="JobHCL", default="")
    variables: str = ""  # the text of a variable file
    variable_flags: dict[str, str] = {}  # as in a submission
    canonicalize: bool = False


class JobRequest(Record, frozen=True, kw_only=True):
    """The fields of a request other than the job itself."""

    namespace: str = ""


class PlanRequest(JobRequest, frozen=True, kw_only=True):
    diff: bool = False


class RegisterRequest(JobRequest, frozen=True, kw_only=True):
    submission: JobSubmission | None = None
    enforce_index: bool = False
    job_modify_index: int = 0
    preserve_counts: bool = False
    preserve_resources: bool = False
    eval_priority: int = 0


R = TypeVar("R", bound=JobRequest)

_MAY_SEE_JOBS = "read-job", "register-job", "plan-job"


async def parse(request: ApiRequest) -> web.Response:
    body, region = await request.body(ParseRequest), request.context.agent.region
    if not body.job_hcl:
        raise Invalid("JobHCL is missing: give the text of a job file")

    def parsed() -> object:
        from steppe.jobspec.parse import parse_job

        document = parse_job(
            body.job_hcl,
            filename="input.hcl",
            variables=body.variable_flags,
            variable_files=[("variables.hcl", body.variables)],
            base_dir=None,  # the agent's files are not the caller's to read
        )
        if not body.canonicalize:
            return document
        return canonical_job(document, namespace="", region=region)

    return reply(request, await request.compute_in_thread(parsed))


async def validate(request: ApiRequest) -> web.Response:
    """An invalid job is answered with a 200 that lists its problems."""
    body, document, _ = await _read(request, JobRequest)
    problems, message, warnings = None, "", ""
    try:
        job, warnings = await _admitted(request, body, document)
        require(any(request.may.namespace(job.namespace, c) for c in ("read-job", "register-job")))
    except InvalidJob as error:
        problems, message = error.problems, str(error)
    answer = {
        "DriverConfigValidated": True,
        "ValidationErrors": problems,
        "Error": message,
        "Warnings": warnings,
    }
    return reply(request, answer)


async def plan(request: ApiRequest) -> web.Response:
    state = request.state
    body, document, token = await _read(request, PlanRequest)
    job, warnings = await _admitted(request, body, document)
    require(may_run(request, job, "plan-job"))
    if token:  # tools plan without one, and a plan registers nothing
        await consul_token.check_token(request, job, token)
    job = with_chosen_counts(state, job, request.server.config.autoscaler)
    planned = await preview(request.server.store, job)
    outcome, launch, index = planned.plan, planned.next_periodic_launch, planned.job_modify_index
    preempted = [
        allocation_stub(state, each)
        for each in permitted(request, outcome.changed)
        if each.job_key != job.key and each.id in state.allocations
    ]
    diff = None
    if body.diff:
        diff = await request.compute_in_thread(lambda: encode_diff(planned.diff()))
    answer = {
        "Annotations": {"DesiredTGUpdates": outcome.updates, "PreemptedAllocs": preempted or None},
        "FailedTGAllocs": outcome.failed or None,
        "CreatedEvals": planned.created_evals or None,
        "Diff": diff,
        "JobModifyIndex": index,
        "NextPeriodicLaunch": to_datetime(launch) if launch else None,
        "Warnings": warnings,
        "Index": index,
    }
    return reply(request, answer, index)


async def register(request: ApiRequest) -> web.Response:
    body, document, token = await _read(request, RegisterRequest)
    priority = checked_priority(body.eval_priority)
    job, warnings = await _admitted(request, body, document)
    require(may_run(request, job, "register-job"))
    await consul_token.check_token(request, job, token)
    submission = body.submission and await request.compute(
        lambda: consul_token.without_token(body.submission, token, job)
    )
    registration, index = await register_with_entries(
        request,
        job,
        lambda tx: jobs.register(
            tx,
            with_chosen_counts(tx.state, job, request.server.config.autoscaler),
            submission=submission,
            enforce_index=body.job_modify_index if body.enforce_index else None,
            preserve_counts=body.preserve_counts,
            preserve_resources=body.preserve_resources,
            eval_priority=priority,
        ),
    )
    return job_reply(request, registration, index, warnings)


async def submitted(request: ApiRequest) -> Job:
    """The job in the request, decoded by this release. See `Route.record`."""
    _, document, _ = await _read(request, JobRequest)
    return await request.compute(lambda: canonical_job(document))


async def _read(request: ApiRequest, kind: type[R]) -> tuple[R, object, str]:
    """Split the body into its options, the job as raw JSON for `admit`, and the Consul token."""

    def split(whole: wire.Document) -> tuple[R, object, str]:
        job = next((value for key, value in whole.items() if key.lower() == "job"), None)
        if job is None:
            raise Invalid('the request has no job: send {"Job": {...}}')
        options = wire.decode(whole, kind) if len(whole) > 1 else kind()
        return options, job, consul_token.take_token(job)

    return await request.read_json(split)


async def _admitted(request: ApiRequest, body: JobRequest, document: object) -> tuple[Job, str]:
    region = request.context.agent.region
    namespace = request.query.get("namespace") or body.namespace
    job, warnings = await request.compute(
        lambda: admit(document, namespace=namespace, region=region)
    )
    request.check_names("job", ID=job.id)
    request.audit_details |= {"namespace": job.namespace, "job": job.id}
    if any(request.may.namespace(job.namespace, each) for each in _MAY_SEE_JOBS):
        if is_written_back(document):
            job = _restored(request, job, warnings)
        warnings += admission.absent_dependencies(request.state, job)
        warnings += check_ingress(request, job)
    check_policies(job, request.server.config.autoscaler)
    return job, _listed(warnings)


def _restored(request: ApiRequest, job: Job, warnings: list[str]) -> Job:
    stored = request.state.jobs.get(job.key)
    if not stored or (whole := with_dropped_fields(job, stored)) == job:
        return job
    if problems := validate_job(whole):
        raise InvalidJob(problems)
    warnings.append(
        "the client left out settings that Nomad lacks, such as depends_on or ingress, so they "
        'were kept. To remove them, use "steppe job run"'
    )
    return whole


def _listed(warnings: Sequence[str]) -> str:
    if not warnings:
        return ""
    heading = "1 warning" if len(warnings) == 1 else f"{len(warnings)} warnings"
    return f"{heading}:\n\n" + "\n".join(f"* {each}" for each in warnings)
