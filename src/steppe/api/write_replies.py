"""Responses to writes: the commit's index, and the evaluation that the caller can follow."""

from aiohttp import web

from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.model.errors import Invalid
from steppe.model.evaluation import Evaluation
from steppe.server.workloads.jobs import JobRegistration


def eval_reply(
    request: ApiRequest, evaluation: Evaluation | None, index: int, **fields: object
) -> web.Response:
    common = {
        "EvalID": evaluation.id if evaluation else "",
        "EvalCreateIndex": evaluation.create_index if evaluation else 0,
        "Index": index,
    }
    return reply(request, common | fields, index)


def job_reply(
    request: ApiRequest, registration: JobRegistration, index: int, warnings: str = ""
) -> web.Response:
    job, evaluation = registration
    return eval_reply(
        request, evaluation, index, JobModifyIndex=job.job_modify_index, Warnings=warnings
    )


def empty_reply(index: int) -> web.Response:
    return web.Response(headers={"X-Nomad-Index": str(index)})


def checked_priority(priority: int) -> int:
    """Validate an evaluation's priority. Zero means the job's own."""
    if not 0 <= priority <= 100:
        raise Invalid(f"the evaluation's priority must be from 1 to 100, not {priority}")
    return priority
