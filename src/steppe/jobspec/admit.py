"""Canonicalizes and validates each submitted job. The server adds checks that need its state."""

from steppe.hcl.errors import quoted
from steppe.jobspec.canonical import read_job
from steppe.jobspec.inject import with_proxies
from steppe.jobspec.limits import MAX_REPORTED
from steppe.jobspec.support import unsupported
from steppe.jobspec.validate import validate_job
from steppe.model.errors import Invalid
from steppe.model.job import Job


class InvalidJob(Invalid):
    def __init__(self, problems: list[str]) -> None:
        listed = "".join(f"\n  * {problem}" for problem in problems)
        super().__init__(problems[0] if len(problems) == 1 else f"the job is not valid:{listed}")
        self.problems = problems


def admit(document: object, *, namespace: str, region: str) -> tuple[Job, list[str]]:
    """The job to store, and warnings for whoever sent it. Raises Invalid."""
    job, unknown = read_job(document, namespace=namespace, region=region)
    job = with_proxies(job)
    problems = validate_job(job)
    if region and job.region != region:
        problems.append(f"the job is for region {quoted(job.region)}, but this is {quoted(region)}")
    if problems:
        raise InvalidJob(problems)
    warnings = [f"{path} is not a field that Steppe knows, and was left out" for path in unknown]
    warnings += unsupported(job)
    if (surplus := len(warnings) - MAX_REPORTED) > 0:
        warnings[MAX_REPORTED:] = [f"and {surplus} more warnings"]
    return job, warnings
