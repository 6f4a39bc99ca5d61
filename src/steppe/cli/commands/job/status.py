"""`job status`."""

import contextlib
from functools import partial

from steppe.cli.flags import api_command, argument, output_flags, switch, ui_flag
from steppe.cli.http.client import ApiClient, ApiError, Document
from steppe.cli.http.lookup import JobHandle, find_job
from steppe.cli.show import placement, steps, tables
from steppe.cli.show.output import Printer, echo, pairs, section, short_id, table
from steppe.cli.show.units import timestamp

_COUNTS = "Queued|Starting|Running|Failed|Complete|Lost|Unknown"
_CHILD_COUNTS = "Pending|Running|Dead"


@api_command()
@argument("job", required=False)
@switch("short", "Show only the job's own facts.", to="brief")
@switch("evals", "Show its evaluations too.")
@switch("all-allocs", "Include the allocations of earlier jobs of this name.")
@output_flags
@ui_flag("job")
def status(
    client: ApiClient, job: str | None, brief: bool, evals: bool, all_allocs: bool, printer: Printer
) -> None:
    if job is None:
        show_all(client, printer)
    else:
        show(client, printer, job, brief=brief, evals=evals, all_allocs=all_allocs)


def show_all(client: ApiClient, printer: Printer) -> None:
    if not printer.is_formatted:
        layout = partial(tables.jobs, healths=_healths(client))
        tables.show_list(client, printer, "/jobs", layout, "No running jobs")
        return
    jobs = (JobHandle(client.scoped(each["Namespace"]), each["ID"]) for each in client.get("/jobs"))
    printer.emit([_formatted(job, all_allocs=False) for job in jobs])


def _healths(client: ApiClient) -> dict[tuple[str, str], Document]:
    """By namespace and ID. Empty for an agent that has no such route, such as Nomad's."""
    with contextlib.suppress(ApiError):
        return {(each["Namespace"], each["ID"]): each for each in client.get("/jobs/health")}
    return {}


def show(
    client: ApiClient,
    printer: Printer,
    prefix: str,
    *,
    brief: bool = False,
    evals: bool = False,
    all_allocs: bool = False,
) -> None:
    found = find_job(client, prefix)
    if printer.is_formatted:
        printer.emit([_formatted(found, all_allocs)])
        return
    job = found.fetch()
    if not brief:
        with contextlib.suppress(ApiError):  # the rest is of use without it, and Nomad has none
            tables.show_causes(found.fetch("explain", history=False), printer.verbose)
    echo(pairs(_details(job, found.health())))
    if brief:
        return
    if job["Periodic"] or _is_parameterized(job):
        _show_children(found, job)
    else:
        if job.get("DependsOn") or any(each.get("DependsOn") for each in job["TaskGroups"]):
            section("Steps", steps.draw(found.fetch("steps")["Steps"]))
        _show_report(_report(found, all_allocs), evals or printer.verbose, printer.verbose)


def _formatted(job: JobHandle, all_allocs: bool) -> Document:
    return {**_report(job, all_allocs), "Health": job.health()}


def _report(job: JobHandle, all_allocs: bool) -> Document:
    return {
        "Summary": job.fetch("summary"),
        "Allocations": job.read("allocations", all=all_allocs),
        "LatestDeployment": job.fetch("deployment"),
        "Evaluations": job.read("evaluations"),
    }


def _is_parameterized(job: Document) -> bool:
    return bool(job["ParameterizedJob"]) and not job["Dispatched"]


def _details(job: Document, health: Document | None) -> dict[str, object]:
    periodic = job["Periodic"]
    schedule = periodic and ", ".join(periodic["Specs"] or [periodic["Spec"]])
    return {
        "ID": job["ID"],
        "Name": job["Name"],
        "Submit Date": timestamp(job["SubmitTime"]),
        "Type": job["Type"],
        "Priority": job["Priority"],
        "Datacenters": ",".join(job["Datacenters"]),
        "Namespace": job["Namespace"],
        "Node Pool": job["NodePool"],
        "Status": tables.job_status(job),
        "Health": health and tables.job_health(health),
        "Cause": (health and health["Cause"]) or None,
        "Periodic": bool(periodic),
        "Parameterized": _is_parameterized(job),
        "Schedule": f"{schedule} ({periodic['TimeZone']})" if periodic else None,
        "Next Periodic Launch": launch_time(job) if periodic else None,
        "Idempotency Token": job.get("DispatchIdempotencyToken") or None,
    }


def launch_time(job: Document) -> str:
    import time

    import msgspec

    from steppe.jobspec.cron import next_launch
    from steppe.model.job import PeriodicConfig

    if job["Stop"] or not job["Periodic"]["Enabled"]:
        return "none (job stopped)" if job["Stop"] else "none (disabled)"
    given = {field: value for field, value in job["Periodic"].items() if value is not None}
    return timestamp(next_launch(msgspec.convert(given, PeriodicConfig), time.time_ns())) or "none"


def _show_children(found: JobHandle, job: Document) -> None:
    if _is_parameterized(job):
        rules = job["ParameterizedJob"]
        details = {
            "Payload": rules["Payload"],
            "Required Metadata": ", ".join(rules["MetaRequired"] or ()),
            "Optional Metadata": ", ".join(rules["MetaOptional"] or ()),
            "Max Concurrent": rules.get("MaxConcurrent") or None,
        }
        section("Parameterized Job", pairs(details))
    counts = found.fetch("summary")["Children"]
    row = [counts[name] for name in _CHILD_COUNTS.split("|")]
    section("Children Job Summary", table(_CHILD_COUNTS, [row]))
    named = found.client.get("/jobs", prefix=f"{found.id}/")
    rows = [
        [each["ID"], tables.job_status(each), timestamp(each["SubmitTime"])]
        for each in tables.newest_first(named)
        if each["ParentID"] == found.id
    ]
    title = "Dispatched Jobs" if _is_parameterized(job) else "Previously Launched Jobs"
    section(title, table("ID|Status|Submit Date", rows) if rows else "None yet")


def _show_report(report: Document, evals: bool, verbose: bool) -> None:
    rows = (
        [name, *(counts[each] for each in _COUNTS.split("|"))]
        for name, counts in sorted(report["Summary"]["Summary"].items())
    )
    section("Summary", table(f"Task Group|{_COUNTS}", rows))
    evaluations = tables.newest_first(report["Evaluations"])
    if evals and evaluations:
        section("Evaluations", tables.evaluations(evaluations, verbose))
    failed = [each for each in evaluations if each.get("FailedTGAllocs")]
    if failed and any(each["Status"] == "blocked" for each in evaluations):
        latest = max(failed, key=lambda each: each["ModifyIndex"])
        section("Placement Failure", placement.failures(latest["FailedTGAllocs"]))
    if waiting := [each for each in evaluations if tables.is_delayed(each)]:
        times = ([short_id(each["ID"], verbose), timestamp(each["WaitUntil"])] for each in waiting)
        section("Upcoming Evaluations", table("Eval ID|Eval Time", times))
    if deployment := report["LatestDeployment"]:
        section("Latest Deployment", tables.deployment(deployment, verbose))
    listing = tables.allocations(report["Allocations"], verbose) if report["Allocations"] else ""
    section("Allocations", listing or "No allocations placed")
