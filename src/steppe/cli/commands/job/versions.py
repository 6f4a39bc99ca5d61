"""`job history`, `job revert` and `job tag`."""

from steppe.cli.commands.job.diff import print_diff
from steppe.cli.commands.job.run import consul_token
from steppe.cli.flags import COUNT, api_command, argument, option, output_flags, switch
from steppe.cli.http.client import ApiClient, Document
from steppe.cli.http.lookup import JobHandle, find_job
from steppe.cli.invocation import UsageError
from steppe.cli.monitor import EvalMonitor, monitor_flags
from steppe.cli.show.output import Printer, echo, pairs, print_job_warnings, print_json
from steppe.cli.show.units import timestamp
from steppe.model.errors import NotFound


def find_version(job: JobHandle, wanted: int | str) -> Document:
    """Fetch a version of the job by its number or its tag."""
    versions: list[Document] = job.fetch("versions")["Versions"]
    for each in versions:
        if wanted in (each["Version"], (each["VersionTag"] or {}).get("Name")):
            return each
    name = f"version {wanted}" if isinstance(wanted, int) else f'version tagged "{wanted}"'
    raise NotFound(f'job "{job.id}" has no {name}')


@api_command()
@argument("job")
@switch("p", "Show how each version differs from the one before.", to="diffs")
@option("diff-tag", "With -p, compare with the version that has this tag.", metavar="TAG")
@option("diff-version", "With -p, compare with this version.", type=COUNT)
@switch("full", "Print each version whole.")
@option("version", "Show only this version.", type=COUNT)
@output_flags
def history(
    client: ApiClient, job: str, diffs: bool, diff_tag: str | None, diff_version: int | None,
    full: bool, version: int | None, printer: Printer,
) -> None:  # fmt: skip
    references = (diff_tag is not None) + (diff_version is not None)
    if references > diffs:
        raise UsageError("Give only one of -diff-tag and -diff-version, and -p with it.")
    found = find_job(client, job)
    answer = found.fetch("versions", diffs=diffs, diff_tag=diff_tag, diff_version=diff_version)
    chosen = answer["Versions"] if version is None else [find_version(found, version)]
    if printer.emit(chosen if version is None else chosen[0]):
        return
    numbers = [each["Version"] for each in answer["Versions"]]
    changes = dict(zip(numbers, answer["Diffs"] or (), strict=False))  # the oldest may have none
    for position, each in enumerate(chosen):
        echo("\n" * bool(position) + pairs(_details(each)))
        if (diff := changes.get(each["Version"])) and diff["Type"] != "None":
            print_diff(diff, printer.verbose)
        if full:
            print_json(each)


def _details(version: Document) -> dict[str, object]:
    label = version["VersionTag"] or {}
    return {
        "Version": version["Version"],
        "Stable": version["Stable"],
        "Submit Date": timestamp(version["SubmitTime"]),
        "Tag Name": label.get("Name"),
        "Tag Description": label.get("Description") or None,
    }


@api_command()
@argument("job")
@argument("version", metavar="VERSION|TAG")
@monitor_flags
@consul_token
def revert(
    client: ApiClient, job: str, version: str, monitor: EvalMonitor, consul_token: str | None
) -> int:
    found = find_job(client, job)
    target = find_version(found, int(version) if version.isdecimal() else version)
    answer = found.put("revert", JobVersion=target["Version"], ConsulToken=consul_token)
    print_job_warnings(answer.get("Warnings"))
    return monitor.follow(found.client, answer["EvalID"])


@api_command()
@argument("job")
@option("name", "The tag.", required=True)
@option("description", "Say what is special about this version.", default="")
@option("version", "This version, in place of the latest.", type=COUNT)
def tag(client: ApiClient, job: str, name: str, description: str, version: int | None) -> None:
    found = find_job(client, job)
    number = found.fetch()["Version"] if version is None else version
    found.put("versions", name, "tag", Version=number, Description=description)
    echo(f'Job version {number} tagged with name "{name}"')


@api_command()
@argument("job")
@option("name", "The tag.", required=True)
def untag(client: ApiClient, job: str, name: str) -> None:
    found = find_job(client, job)
    found.client.delete(found.path("versions", name, "tag"))
    echo(f'Tag "{name}" removed from job "{found.id}"')
