"""What is on record about a job."""

from collections.abc import Sequence

import click

from steppe.cli.commands.job.versions import find_version
from steppe.cli.flags import COUNT, api_command, option, shows, switch
from steppe.cli.http.client import Client, Document
from steppe.cli.http.lookup import JobHandle, find_job
from steppe.cli.show import tables
from steppe.cli.show.output import (
    View,
    cell,
    complain,
    print_json,
    print_source,
    say,
    section,
    short,
)
from steppe.cli.show.units import timestamp
from steppe.model.errors import NotFound

_earlier = switch("all", "Include those of earlier jobs of this name.", to="earlier")


@api_command()
@click.argument("job", required=False)
@option("version", "This version, in place of the latest.", type=COUNT)
@switch("hcl", "Print the job file as it was submitted.")
@switch("with-vars", "With -hcl, print its variables to standard error.")
@shows
def inspect(
    client: Client, job: str | None, version: int | None, hcl: bool, with_vars: bool, view: View
) -> None:
    if hcl:
        view.forbid_formats("-hcl")
    elif with_vars:
        raise click.UsageError("-with-vars needs -hcl.")
    if job is None:
        if not (view.is_formatted and view.emit(client.get("/jobs"))):
            raise click.UsageError("Name a job, or give -json or -t for all of them.")
        return
    found = find_job(client, job)
    stored = found.fetch() if version is None else find_version(found, version)
    if hcl:
        _print_submission(found, stored["Version"], with_vars)
    elif not view.emit(stored):
        print_json({"Job": stored})


def _print_submission(job: JobHandle, version: int, with_vars: bool) -> None:
    submission = job.client.get_if_present(job.path("submission"), version=version)
    if not submission:
        raise NotFound(f'version {version} of job "{job.id}" was submitted without its job file')
    if with_vars:
        for name, value in sorted((submission["VariableFlags"] or {}).items()):
            complain(f"-var {name}={value}")
        for line in submission["Variables"].splitlines():
            complain(line)
    print_source(submission["Source"])


@api_command()
@click.argument("job")
@_earlier
@shows
def allocs(client: Client, job: str, earlier: bool, view: View) -> None:
    found = find_job(client, job).read("allocations", all=earlier)
    tables.show_records(view, found, tables.allocations, "No allocations placed")


@api_command()
@click.argument("job")
@switch("latest", "Show only the latest, in full.")
@_earlier
@shows
def deployments(client: Client, job: str, latest: bool, earlier: bool, view: View) -> None:
    found, nothing = find_job(client, job), "No deployments found"
    if not latest:
        records = found.read("deployments", all=earlier)
        tables.show_records(view, records, tables.deployments, nothing)
    elif not view.emit(deployment := found.fetch("deployment")):
        say(tables.deployment(deployment, view.verbose) if deployment else nothing)


@api_command()
@click.argument("job")
@shows
def scaling_events(client: Client, job: str, view: View) -> None:
    groups = find_job(client, job).fetch("scale")["TaskGroups"]
    events = [
        {"TaskGroup": name, **event}
        for name, group in groups.items()
        for event in group["Events"] or ()
    ]
    events.sort(key=lambda event: -event["Time"])
    tables.show_records(view, events, _events_table, "No events found")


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
@click.argument("job")
@shows
def explain(client: Client, job: str, view: View) -> None:
    explanation = find_job(client, job).fetch("explain")
    if view.emit(explanation):
        return
    say("\n".join(map(cell, explanation["Job"])))
    if waiting := explanation["Waiting"]:
        section("Waiting", _indented(waiting))
    for each in explanation["Allocations"]:
        where = f"{short(each['ID'], view.verbose)}, {each['ClientStatus']} on {each['NodeName']}"
        section(f"{each['Name']} ({where})", _indented(each["Sentences"]))


def _indented(sentences: Sequence[str]) -> str:
    return "\n".join(f"  {cell(sentence)}" for sentence in sentences)
