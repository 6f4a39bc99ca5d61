"""`job restart`."""

import math
import re
import sys
import time
from typing import NamedTuple

from steppe.cli.flags import api_command, argument, flag_group, option, switch, verbose_flag
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.http.lookup import JobHandle, choose, find_job
from steppe.cli.http.parallel import in_parallel
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import confirm, echo
from steppe.cli.show.progress import ProgressView
from steppe.cli.show.units import SECOND, plural
from steppe.cli.values import Choice, duration
from steppe.model.errors import Conflict, SteppeError

_USUAL_DEADLINE = 300 * SECOND


class RestartOptions(NamedTuple):
    """The flags that say how each allocation is restarted."""

    tasks: tuple[str, ...]
    all_tasks: bool
    reschedule: bool
    no_shutdown_delay: bool


@api_command()
@argument("job")
@option("group", "Only this group.", to="groups", multiple=True)
@flag_group(
    "options",
    RestartOptions,
    option("task", "Only this task.", to="tasks", multiple=True),
    switch("all-tasks", "Also the tasks that have finished, such as prestart tasks."),
    switch("reschedule", "Replace each allocation, in place of restarting its tasks."),
    switch("no-shutdown-delay", "With -reschedule, skip each shutdown_delay."),
)
@option("batch-size", "Restart this many at once.", default="1", metavar="N|N%")
@option("batch-wait", "Wait this long between batches.", default="0", metavar="DURATION|ask")
@option("on-error", "What follows a failure.", type=Choice(["ask", "fail"]), default="ask")
@switch("yes", "Go on without asking.")
@verbose_flag
def restart(
    client: ApiClient, job: str, groups: tuple[str, ...], options: RestartOptions, batch_size: str,
    batch_wait: str, on_error: str, yes: bool, verbose: bool,
) -> int:  # fmt: skip
    if bool(options.tasks) + options.all_tasks + options.reschedule > 1:
        raise UsageError("Give only one of -task, -all-tasks and -reschedule.")
    pause = None if batch_wait == "ask" else _seconds(batch_wait)
    if not (given := re.fullmatch(r"([1-9][0-9]{0,8})(%?)", batch_size)):
        raise UsageError("-batch-size takes a number or a percentage, above zero.")
    found = find_job(client, job)
    if any(each["Status"] in ("running", "paused") for each in found.read("deployments")):
        raise Conflict(
            f'job "{found.id}" is being deployed, which takes copies out of service too. '
            "Wait for that deployment, or promote or fail it."
        )
    allocations = _select_allocations(found, groups, options)
    size = max(1, math.ceil(len(allocations) * int(given[1]) / 100)) if given[2] else int(given[1])
    progress, failures = ProgressView(verbose), 0
    progress.heading(f"Restarting {plural(len(allocations), 'allocation')}")
    for start in range(0, len(allocations), size):
        if start and not _wait_between_batches(pause, yes):
            echo("Job restart canceled")
            return int(failures > 0)
        failed = _restart_batch(found.client, allocations[start : start + size], options, progress)
        failures += failed
        # -yes does not answer this: going on could take down every copy.
        if failed and (on_error == "fail" or yes or not _ask("Go on in spite of that?")):
            break
    if failures:
        raise Conflict(f"{plural(failures, 'allocation')} could not be restarted")
    echo("Job restarted successfully!", "green")
    return 0


def _select_allocations(
    found: JobHandle, groups: tuple[str, ...], options: RestartOptions
) -> list[Document]:
    job = found.fetch()
    if options.reschedule and job["Type"] == "sysbatch":
        raise Conflict("the allocations of a sysbatch job cannot be rescheduled")
    tasks = {
        group["Name"]: [task["Name"] for task in group["Tasks"]] for group in job["TaskGroups"]
    }
    groups = tuple(choose("group", name, list(tasks), "") for name in groups) or tuple(tasks)
    for name in options.tasks:
        choose("task", name, [task for group in groups for task in tasks[group]], "")
    allocations = [
        each
        for each in found.read("allocations")
        if each["TaskGroup"] in groups
        and (each["DesiredStatus"], each["ClientStatus"]) == ("run", "running")
        and (not options.tasks or set(options.tasks) & set(each["TaskStates"]))
    ]
    return sorted(allocations, key=lambda each: each["Name"])


def _wait_between_batches(pause: float | None, yes: bool) -> bool:
    """Sleep, or ask if `pause` is None. Returns whether to go on."""
    if pause is None:
        return yes or _ask("Go on with the next batch?")
    time.sleep(max(0, pause))
    return True


def _ask(question: str) -> bool:
    if not sys.stdin.isatty():
        raise Conflict("stopped, since there is no terminal to ask whether to go on. Use -yes.")
    return confirm(question)


def _restart_batch(
    client: ApiClient, batch: list[Document], options: RestartOptions, progress: ProgressView
) -> int:
    """Restart the allocations in parallel. Returns how many failed."""

    def attempt(allocation: Document) -> bool:
        name = f"allocation {progress.quoted_id(allocation['ID'])} ({allocation['Name']})"
        progress.detail(f"{'Rescheduling' if options.reschedule else 'Restarting'} {name}")
        try:
            if options.reschedule:
                _until_healthy(client, _replace(client, allocation, options, progress), 0, progress)
            else:
                before = _restarts(client.get(route("allocation", allocation["ID"])))
                _restart_in_place(client, allocation, options)
                _until_healthy(client, allocation["ID"], before + 1, progress)
        except SteppeError as error:
            progress.heading(f"Could not restart {name}: {error}", "red")
            return False
        return True

    return in_parallel(attempt, batch).count(False)


def _restart_in_place(client: ApiClient, allocation: Document, options: RestartOptions) -> None:
    path = route("client", "allocation", allocation["ID"], "restart")
    for task in [name for name in options.tasks if name in allocation["TaskStates"]] or [""]:
        client.put(path, {"TaskName": task, "AllTasks": options.all_tasks})


def _replace(
    client: ApiClient, old: Document, options: RestartOptions, progress: ProgressView
) -> str:
    """Stop the allocation, and return the ID of the one that takes its place, once that runs."""
    stop = route("allocation", old["ID"], "stop")
    since = client.put(stop, no_shutdown_delay=options.no_shutdown_delay)["Index"]
    job = JobHandle(client, old["JobID"])
    for allocations in client.watch(job.path("allocations"), progress.detail, wait="1s"):
        successors = [
            each
            for each in allocations
            if each["CreateIndex"] >= since
            and each["Name"] == old["Name"]
            and (old["JobType"] != "system" or each["NodeID"] == old["NodeID"])
        ]
        statuses = {each["ClientStatus"]: str(each["ID"]) for each in successors}
        if started := statuses.get("running") or statuses.get("complete"):
            return started
        if statuses.keys() & {"failed", "lost"}:
            raise Conflict("its replacement failed")
        if not successors and _no_replacement_expected(job, old):
            raise Conflict(f'it was not replaced. For why, run: steppe job explain "{job.id}"')
    raise AssertionError("a watch has no end")


def _until_healthy(client: ApiClient, alloc_id: str, restarts: int, progress: ProgressView) -> None:
    """Wait until it has restarted that often and is healthy, for at most its `healthy_deadline`."""
    began = time.monotonic()
    for found in client.watch(route("allocation", alloc_id), progress.detail, wait="1s"):
        status, condition = found["ClientStatus"], found.get("Condition") or "healthy"
        is_back = status == "running" and _restarts(found) >= restarts and condition == "healthy"
        if is_back or status == "complete":
            return
        if status in ("failed", "lost"):
            raise Conflict("it did not come back")
        (group,) = (it for it in found["Job"]["TaskGroups"] if it["Name"] == found["TaskGroup"])
        deadline = (group["Update"] or {}).get("HealthyDeadline") or _USUAL_DEADLINE
        if time.monotonic() - began > deadline / SECOND:
            raise Conflict("it is not healthy again by its healthy_deadline")


def _restarts(allocation: Document) -> int:
    return sum(each["Restarts"] for each in (allocation["TaskStates"] or {}).values())


def _no_replacement_expected(job: JobHandle, old: Document) -> bool:
    is_blocked = any(each["Status"] == "blocked" for each in job.read("evaluations"))
    has_ended = job.client.get(route("allocation", old["ID"]))["ClientStatus"] != "running"
    return has_ended and (is_blocked or job.fetch()["Stop"])


def _seconds(batch_wait: str) -> float:
    try:
        return duration(batch_wait) / SECOND
    except ValueError as error:
        raise UsageError(f"Invalid value for '-batch-wait': {error}") from None
