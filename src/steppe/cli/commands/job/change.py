"""`job stop`, `job start`, `job scale` and `job eval`."""

from steppe.cli.commands.job.run import (
    consul_token,
    eval_priority,
    submit_and_follow,
    with_consul_token,
)
from steppe.cli.flags import COUNT, api_command, argument, option, switch
from steppe.cli.http.client import ApiClient
from steppe.cli.http.lookup import JobHandle, choose, find_job, find_job_or_runs
from steppe.cli.invocation import UsageError
from steppe.cli.monitor import EvalMonitor, monitor_flags
from steppe.cli.show.output import confirm, echo, echo_err, print_job_warnings
from steppe.cli.values import Integer


@api_command()
@argument("jobs", multiple=True, required=True, metavar="JOB...")
@switch("purge", "Also remove the job and its history.")
@switch("no-shutdown-delay", "Skip each shutdown_delay.")
@switch("yes", "Do not ask about a partial name.")
@switch("global", "Has no effect: a job has one region.", to="everywhere", ignored=True)
@eval_priority
@monitor_flags
def stop(
    client: ApiClient, jobs: tuple[str, ...], purge: bool, no_shutdown_delay: bool, yes: bool,
    eval_priority: int | None, monitor: EvalMonitor,
) -> int:  # fmt: skip
    found = [(find_job_or_runs if purge else find_job)(client, name) for name in jobs]
    query = {"purge": purge, "no_shutdown_delay": no_shutdown_delay, "eval_priority": eval_priority}
    stopped = []
    for name, job in zip(jobs, found, strict=True):
        if yes or name == job.id or confirm(f'Stop job "{job.id}"?'):
            stopped.append((job, job.client.delete(job.path(), **query)["EvalID"]))
        else:
            echo(f'Job "{job.id}" was not stopped')
    return max((monitor.follow(job.client, caused) for job, caused in stopped), default=0)


@api_command()
@argument("jobs", multiple=True, required=True, metavar="JOB...")
@monitor_flags
@consul_token
def start(
    client: ApiClient, jobs: tuple[str, ...], monitor: EvalMonitor, consul_token: str | None
) -> int:
    found = [find_job(client, name) for name in jobs]
    return max(_start(job, monitor, consul_token) for job in found)


def _start(found: JobHandle, monitor: EvalMonitor, token: str | None) -> int:
    job = found.fetch()
    if not job["Stop"]:
        echo_err(f'Error: job "{found.id}" has not been stopped: it is {job["Status"]}')
        return 1
    submission = found.client.get_if_present(found.path("submission"), version=job["Version"])
    started = with_consul_token(job | {"Stop": False}, token)
    return submit_and_follow(found.client, started, submission, **monitor._asdict())


@api_command()
@argument("job")
@argument("group", multiple=True, metavar="[GROUP]")
@argument("count", type=COUNT)
@option("check-index", "Only if the job is at this index.", type=Integer())
@monitor_flags
def scale(
    client: ApiClient,
    job: str,
    group: tuple[str, ...],
    count: int,
    check_index: int | None,
    monitor: EvalMonitor,
) -> int:
    if len(group) > 1:
        raise UsageError("Name one group at a time.")
    found = find_job(client, job)
    groups = [each["Name"] for each in found.fetch()["TaskGroups"]]
    name = choose("group", group[0] if group else None, groups, "Name one before the count.")
    answer = found.put(
        "scale",
        Target={"Job": found.id, "Group": name},
        Count=count,
        Message="submitted using the Steppe CLI",
        JobModifyIndex=check_index,
    )
    print_job_warnings(answer.get("Warnings"))
    if not answer["EvalID"]:
        echo(f'Group "{name}" has a count of {count} in later launches')
    return monitor.follow(found.client, answer["EvalID"])


@api_command()
@argument("job")
@switch("force-reschedule", "Replace failed allocations now, whatever their policy says.")
@monitor_flags
def evaluate(client: ApiClient, job: str, force_reschedule: bool, monitor: EvalMonitor) -> int:
    found = find_job(client, job)
    answer = found.put("evaluate", EvalOptions={"ForceReschedule": force_reschedule})
    return monitor.follow(found.client, answer["EvalID"])
