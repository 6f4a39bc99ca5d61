"""Stopping, starting, scaling and re-evaluating jobs."""

import click

from steppe.cli.commands.job.run import (
    consul_token,
    eval_priority,
    submit_and_follow,
    with_consul_token,
)
from steppe.cli.flags import COUNT, api_command, option, switch
from steppe.cli.http.client import Client
from steppe.cli.http.lookup import JobHandle, choose, find_job
from steppe.cli.monitor import Follower, follows
from steppe.cli.show.output import complain, confirm, say, warn


@api_command()
@click.argument("jobs", nargs=-1, required=True, metavar="JOB...")
@switch("purge", "Also remove the job and its history.")
@switch("no-shutdown-delay", "Skip each shutdown_delay.")
@switch("yes", "Do not ask about a partial name.")
@switch("global", "Has no effect: a job has one region.", to="everywhere", expose_value=False)
@eval_priority
@follows
def stop(
    client: Client, jobs: tuple[str, ...], purge: bool, no_shutdown_delay: bool, yes: bool,
    eval_priority: int | None, follower: Follower,
) -> int:  # fmt: skip
    found = [find_job(client, name) for name in jobs]
    query = {"purge": purge, "no_shutdown_delay": no_shutdown_delay, "eval_priority": eval_priority}
    stopped = []
    for name, job in zip(jobs, found, strict=True):
        if yes or name == job.id or confirm(f'Stop job "{job.id}"?'):
            stopped.append((job, job.client.delete(job.path(), **query)["EvalID"]))
        else:
            say(f'Job "{job.id}" was not stopped')
    return max((follower.follow(job.client, caused) for job, caused in stopped), default=0)


@api_command()
@click.argument("jobs", nargs=-1, required=True, metavar="JOB...")
@follows
@consul_token
def start(
    client: Client, jobs: tuple[str, ...], follower: Follower, consul_token: str | None
) -> int:
    found = [find_job(client, name) for name in jobs]
    return max(_start(job, follower, consul_token) for job in found)


def _start(found: JobHandle, follower: Follower, token: str | None) -> int:
    job = found.fetch()
    if not job["Stop"]:
        complain(f'Error: job "{found.id}" has not been stopped: it is {job["Status"]}')
        return 1
    submission = found.client.get_if_present(found.path("submission"), version=job["Version"])
    started = with_consul_token(job | {"Stop": False}, token)
    return submit_and_follow(found.client, started, submission, **follower._asdict())


@api_command()
@click.argument("job")
@click.argument("group", nargs=-1, metavar="[GROUP]")
@click.argument("count", type=COUNT)
@option("check-index", "Only if the job is at this index.", type=int)
@follows
def scale(
    client: Client,
    job: str,
    group: tuple[str, ...],
    count: int,
    check_index: int | None,
    follower: Follower,
) -> int:
    if len(group) > 1:
        raise click.UsageError("Name one group at a time.")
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
    warn(answer.get("Warnings"))
    if not answer["EvalID"]:
        say(f'Group "{name}" has a count of {count} in later launches')
    return follower.follow(found.client, answer["EvalID"])


@api_command()
@click.argument("job")
@switch("force-reschedule", "Replace failed allocations now, whatever their policy says.")
@follows
def evaluate(client: Client, job: str, force_reschedule: bool, follower: Follower) -> int:
    found = find_job(client, job)
    answer = found.put("evaluate", EvalOptions={"ForceReschedule": force_reschedule})
    return follower.follow(found.client, answer["EvalID"])
