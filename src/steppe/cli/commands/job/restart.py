"""`job restart`."""

import math
import re
import sys
import time
from typing import NamedTuple

import click

from steppe.cli.flags import DURATION, api_command, bundle, option, switch, verbosity
from steppe.cli.http.client import Client, Document, route
from steppe.cli.http.lookup import JobHandle, choose, find_job
from steppe.cli.http.parallel import in_parallel
from steppe.cli.show.output import confirm, say
from steppe.cli.show.progress import Progress
from steppe.cli.show.units import SECOND, plural
from steppe.model.errors import Conflict, SteppeError


class Method(NamedTuple):
    """What is done to each allocation."""

    tasks: tuple[str, ...]
    all_tasks: bool
    reschedule: bool
    no_shutdown_delay: bool


@api_command()
@click.argument("job")
@option("group", "Only this group.", to="groups", multiple=True)
@bundle(
    "method",
    Method,
    option("task", "Only this task.", to="tasks", multiple=True),
    switch("all-tasks", "Also the tasks that have finished, such as prestart tasks."),
    switch("reschedule", "Replace each allocation, in place of restarting its tasks."),
    switch("no-shutdown-delay", "With -reschedule, skip each shutdown_delay."),
)
@option("batch-size", "Restart this many at once.", default="1", metavar="N|N%")
@option("batch-wait", "Wait this long between batches.", default="0", metavar="DURATION|ask")
@option("on-error", "What follows a failure.", type=click.Choice(["ask", "fail"]), default="ask")
@switch("yes", "Go on without asking.")
@verbosity
def restart(
    client: Client, job: str, groups: tuple[str, ...], method: Method, batch_size: str,
    batch_wait: str, on_error: str, yes: bool, verbose: bool,
) -> int:  # fmt: skip
    if bool(method.tasks) + method.all_tasks + method.reschedule > 1:
        raise click.UsageError("Give only one of -task, -all-tasks and -reschedule.")
    pause = None if batch_wait == "ask" else DURATION.convert(batch_wait, None, None) / SECOND
    if not (given := re.fullmatch(r"([1-9][0-9]{0,8})(%?)", batch_size)):
        raise click.UsageError("-batch-size takes a number or a percentage, above zero.")
    found = find_job(client, job)
    allocations = _chosen(found, groups, method)
    size = max(1, math.ceil(len(allocations) * int(given[1]) / 100)) if given[2] else int(given[1])
    progress, failures = Progress(verbose), 0
    progress.step(f"Restarting {plural(len(allocations), 'allocation')}")
    for start in range(0, len(allocations), size):
        if start and not _may_go_on(pause, yes):
            say("Job restart canceled")
            return int(failures > 0)
        failed = _restart_batch(found.client, allocations[start : start + size], method, progress)
        failures += failed
        if failed and (on_error == "fail" or not (yes or _ask("Go on in spite of that?"))):
            break
    if failures:
        raise Conflict(f"{plural(failures, 'allocation')} could not be restarted")
    say("Job restarted successfully!", "green")
    return 0


def _chosen(found: JobHandle, groups: tuple[str, ...], method: Method) -> list[Document]:
    job = found.fetch()
    if method.reschedule and job["Type"] == "sysbatch":
        raise Conflict("the allocations of a sysbatch job cannot be rescheduled")
    tasks = {
        group["Name"]: [task["Name"] for task in group["Tasks"]] for group in job["TaskGroups"]
    }
    groups = tuple(choose("group", name, list(tasks), "") for name in groups) or tuple(tasks)
    for name in method.tasks:
        choose("task", name, [task for group in groups for task in tasks[group]], "")
    allocations = [
        each
        for each in found.read("allocations")
        if each["TaskGroup"] in groups
        and (each["DesiredStatus"], each["ClientStatus"]) == ("run", "running")
        and (not method.tasks or set(method.tasks) & set(each["TaskStates"]))
    ]
    return sorted(allocations, key=lambda each: each["Name"])


def _may_go_on(pause: float | None, yes: bool) -> bool:
    if pause is None:
        return yes or _ask("Go on with the next batch?")
    time.sleep(max(0, pause))
    return True


def _ask(question: str) -> bool:
    if not sys.stdin.isatty():
        raise Conflict("stopped, since there is no terminal to ask whether to go on. Use -yes.")
    return confirm(question)


def _restart_batch(
    client: Client, batch: list[Document], method: Method, progress: Progress
) -> int:
    """Returns how many failed."""

    def attempt(allocation: Document) -> bool:
        name = f"allocation {progress.name(allocation['ID'])} ({allocation['Name']})"
        progress.detail(f"{'Rescheduling' if method.reschedule else 'Restarting'} {name}")
        try:
            if method.reschedule:
                _replace(client, allocation, method, progress)
            else:
                _restart_in_place(client, allocation, method)
        except SteppeError as error:
            progress.step(f"Could not restart {name}: {error}", "red")
            return False
        return True

    return in_parallel(attempt, batch).count(False)


def _restart_in_place(client: Client, allocation: Document, method: Method) -> None:
    path = route("client", "allocation", allocation["ID"], "restart")
    for task in [name for name in method.tasks if name in allocation["TaskStates"]] or [""]:
        client.put(path, {"TaskName": task, "AllTasks": method.all_tasks})


def _replace(client: Client, old: Document, method: Method, progress: Progress) -> None:
    """Stop the allocation, and wait until the one that takes its place runs."""
    stop = route("allocation", old["ID"], "stop")
    since = client.put(stop, no_shutdown_delay=method.no_shutdown_delay)["Index"]
    job = JobHandle(client, old["JobID"])
    for allocations in client.watch(job.path("allocations"), progress.detail, wait="1s"):
        successors = [
            each
            for each in allocations
            if each["CreateIndex"] >= since
            and each["Name"] == old["Name"]
            and (old["JobType"] != "system" or each["NodeID"] == old["NodeID"])
        ]
        statuses = {each["ClientStatus"] for each in successors}
        if statuses & {"running", "complete"}:
            return
        if statuses & {"failed", "lost"}:
            raise Conflict("its replacement failed")
        if not successors and _nothing_is_coming(job, old):
            raise Conflict(f'it was not replaced. For why, run: steppe job explain "{job.id}"')


def _nothing_is_coming(job: JobHandle, old: Document) -> bool:
    is_blocked = any(each["Status"] == "blocked" for each in job.read("evaluations"))
    has_ended = job.client.get(route("allocation", old["ID"]))["ClientStatus"] != "running"
    return has_ended and (is_blocked or job.fetch()["Stop"])
