"""`job plan`."""

import shlex

from steppe.cli.commands.job.diff import print_diff
from steppe.cli.commands.job.run import consul_token, policy_override, with_consul_token
from steppe.cli.files.jobfile import JobReader, client_for_job, job_file_flags
from steppe.cli.flags import (
    api_command,
    argument,
    flag_group,
    option,
    switch,
    template_flag,
    verbose_flag,
)
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.show import placement
from steppe.cli.show.output import (
    Printer,
    echo,
    make_printer,
    print_job_warnings,
    section,
    short_id,
    table,
)
from steppe.cli.show.units import timestamp

_CREATE_OR_DESTROY = ("Place", "Stop", "Migrate", "DestructiveUpdate", "Canary")


@api_command(failure_code=255)
@argument("path")
@job_file_flags
@switch("diff", "Leave out the difference from the stored job.", default=True)
@consul_token
@option("vault-namespace", "Store this Vault namespace in the job.")
@policy_override
@flag_group(
    "printer",
    make_printer,
    switch("json-output", "Print the plan as JSON.", to="as_json"),
    template_flag,
    verbose_flag,
)
def plan(
    client: ApiClient,
    path: str,
    reader: JobReader,
    diff: bool,
    consul_token: str | None,
    vault_namespace: str | None,
    printer: Printer,
) -> int:
    """Show what running a job file would change. PATH is a job file, or - for standard input.

    Exits with 0 if no allocation would be created or destroyed, 1 if some would, and 255 on error.
    """
    job = reader.load(path).job | ({"VaultNamespace": vault_namespace} if vault_namespace else {})
    target = route("job", str(job.get("ID") or job.get("Name")), "plan")
    answer = client_for_job(job, client).put(
        target, {"Job": with_consul_token(job, consul_token), "Diff": diff}
    )
    print_job_warnings(answer["Warnings"])
    if not printer.emit(answer):
        if diff:
            print_diff(answer["Diff"], printer.verbose)
        _print_outcome(answer, printer.verbose)
        index = answer["JobModifyIndex"]
        echo(f"\nJob Modify Index: {index}")
        echo("To run exactly this plan, unless the job has been changed in the meantime:\n")
        echo(f"steppe job run -check-index {index} {shlex.join([*reader.flags(), path])}")
    updates = (answer["Annotations"]["DesiredTGUpdates"] or {}).values()
    return int(any(group[kind] for group in updates for kind in _CREATE_OR_DESTROY))


def _print_outcome(answer: Document, verbose: bool) -> None:
    section("Scheduler dry-run:", "")
    if failed := answer.get("FailedTGAllocs"):
        echo("- WARNING: Failed to place all allocations.", "yellow")
        echo(placement.failures(failed, indent="  "), "yellow")
    else:
        echo("- All tasks successfully allocated.", "green")
    if launch := timestamp(answer.get("NextPeriodicLaunch")):
        echo(f"- If submitted now, next periodic launch would be at {launch}.")
    if evicted := answer["Annotations"].get("PreemptedAllocs"):
        rows = (
            [short_id(each["ID"], verbose), each["JobID"], each["TaskGroup"]] for each in evicted
        )
        section("Preemptions:", table("Alloc ID|Job ID|Task Group", rows))
