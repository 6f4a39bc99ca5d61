"""The Consul token in a submitted job. It is removed on arrival, checked, and never stored."""

import re

import msgspec
from msgspec.structs import replace

from steppe.api.request import ApiRequest
from steppe.consul.permission import check_permitted
from steppe.model.consul import consul_services
from steppe.model.errors import Invalid
from steppe.model.job import Job
from steppe.model.job_status import JobSubmission

_FIELD = "consultoken"
_IN_JSON = re.compile(rf'("{_FIELD}"\s*+:\s*+")[^"]*+', re.IGNORECASE)


def take_token(document: object) -> str:
    """Remove the token from a job's JSON document, and return it."""
    if not isinstance(document, dict):
        return ""
    given = [document.pop(key) for key in list(document) if key.lower() == _FIELD]
    token = next(filter(None, given), "")
    if not isinstance(token, str):
        raise Invalid("ConsulToken must be a string")
    return token.strip()


def without_token(submission: JobSubmission | None, token: str, job: Job) -> JobSubmission | None:
    """Strip the token from the job's source text, unless the job itself contains that string."""
    if not submission:
        return None
    is_secret = token and token.encode(errors="replace") not in msgspec.json.encode(job)

    def cleaned(text: str) -> str:
        return text.replace(token, "") if is_secret else text

    return replace(
        submission,
        source=cleaned(_IN_JSON.sub(r"\1", submission.source)),
        variables=cleaned(submission.variables),
        variable_flags={name: cleaned(text) for name, text in submission.variable_flags.items()},
    )


def guarded_services(request: ApiRequest, job: Job) -> set[str]:
    """The names of the job's Consul services that the submitter's token must be able to write."""
    consul = request.context.consul
    if not consul or consul.settings.allow_unauthenticated:
        return set()
    return {service.name for group in job.task_groups for service in consul_services(group)}


async def check_token(request: ApiRequest, job: Job, token: str) -> None:
    if request.context.consul and (services := guarded_services(request, job)):
        await check_permitted(request.context.consul, token, services)
