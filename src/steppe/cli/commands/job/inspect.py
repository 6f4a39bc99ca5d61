"""`job inspect`, `job allocs`, `job deployments`, `job scaling-events` and `job explain`."""

from collections.abc import Sequence

from steppe.cli.commands.job.versions import find_version
from steppe.cli.flags import COUNT, api_command, argument, option, output_flags, switch
from steppe.cli.http.client import ApiClient, Document
from steppe.cli.http.lookup import JobHandle, find_job
from steppe.cli.invocation import UsageError
from steppe.cli.show import tables
from steppe.cli.show.output import (
    Printer,
    cell,
    echo,
    echo_err,
    print_json,
    print_source,
    section,
    short_id,
)
from steppe.cli.show.units import plural, timestamp
from steppe.model.errors import NotFound

_MOST_EXPLAINED = 5  # allocations

_all_flag = switch("all", "Include those of earlier jobs of this name.", to="earlier")


@api_command()
@argument("job", required=False)
@option("version", "This version, in place of the latest.", type=COUNT)
@switch("hcl", "Print the job file as it was submitted.")
@switch("with-vars", "With -hcl, print its variables to standard error.")
@output_flags
def inspect(
    client: ApiClient,
    job: str | None,
    version: int | None,
    hcl: bool,
    with_vars: bool,
    printer: Printer,
) -> None:
    if hcl:
        printer.forbid_formats("-hcl")
    elif with_vars:
        raise UsageError("-with-vars needs -hcl.")
    if job is None:
        if not (printer.is_formatted and printer.emit(client.get("/jobs"))):
            raise UsageError("Name a job, or give -json or -t for all of them.")
        return
    found = find_job(client, job)
    stored = found.fetch() if version is None else find_version(found, version)
    if hcl:
        _print_submission(found, stored["Version"], with_vars)
    elif not printer.emit(stored):
        print_json({"Job": stored})


def _print_submission(job: JobHandle, version: int, with_vars: bool) -> None:
    submission = job.client.get_if_present(job.path("submission"), version=version)
    if not submission:
        raise NotFound(f'version {version} of job "{job.id}" was submitted without its job file')
    if with_vars:
        for name, value in sorted((submission["VariableFlags"] or {}).items()):
            echo_err(f"-var {name}={value}")
        for line in submission["Variables"].splitlines():
            echo_err(line)
    print_source(submission["Source"])


@api_command()
@argument("job")
@_all_flag
@output_flags
def allocs(client: ApiClient, job: str, earlier: bool, printer: Printer) -> None:
    found = find_job(client, job).read("allocations", all=earlier)
    tables.show_records(printer, found, tables.allocations, "No allocations placed")


@api_command()
@argument("job")
@switch("latest", "Show only the latest, in full.")
@_all_flag
@output_flags
def deployments(client: ApiClient, job: str, latest: bool, earlier: bool, printer: Printer) -> None:
    found, nothing = find_job(client, job), "No deployments found"
    if not latest:
        records = found.read("deployments", all=earlier)
        tables.show_records(printer, records, tables.deployments, nothing)
    elif not printer.emit(deployment := found.fetch("deployment")):
        echo(tables.deployment(deployment, printer.verbose) if deployment else nothing)


@api_command()
@argument("job")
@output_flags
def scaling_events(client: ApiClient, job: str, printer: Printer) -> None:
    groups = find_job(client, job).fetch("scale")["TaskGroups"]
    events = [
        {"TaskGroup": name, **event}
        for name, group in groups.items()
        for event in group["Events"] or ()
    ]
    events.sort(key=lambda event: -event["Time"])
    tables.show_records(printer, events, _events_table, "No events found")


def _events_table(events: Sequence[Document], verbose: bool) -> str:
    return tables.columns(
        {
            "Task Group": event["TaskGroup"],
            "Count": cell(event["Count"]),
            "PrevCount": event["PreviousCount"],
            "Error": event["Error"] if verbose else None,
            "Message": event["Message"] if verbose else None,
            "Eval ID": event["EvalID"] if verbose else None,
            "Date": timestamp(event["Time"]),
        }
        for event in events
    )


@api_command()
@argument("job")
@output_flags
def explain(client: ApiClient, job: str, printer: Printer) -> None:
    found = find_job(client, job)
    explanation, health = found.fetch("explain"), found.health()
    if printer.emit({**explanation, "Health": health}):
        return
    tables.show_causes(explanation, printer.verbose)
    if health:
        is_told = explanation["Causes"] or explanation["Waiting"]
        cause = "" if is_told else health["Cause"]
        echo(cell(f"Health: {tables.job_health(health)}. {cause}".rstrip()))
    echo("\n".join(map(cell, explanation["Job"])))
    history = explanation["Allocations"]
    shown = history
    if not printer.verbose:
        shown = sorted(history, key=lambda each: -each.get("CreateIndex", 0))[:_MOST_EXPLAINED]
    for each in shown:
        where = (
            f"{short_id(each['ID'], printer.verbose)}, {each['ClientStatus']} on {each['NodeName']}"
        )
        section(f"{each['Name']} ({where})", _indented(each["Sentences"]))
    if hidden := len(history) - len(shown):
        echo(f"\nAnd {plural(hidden, 'more allocation')}: add -verbose.")


def _indented(sentences: Sequence[str]) -> str:
    return "\n".join(f"  {cell(sentence)}" for sentence in sentences)
