"""The `eval` commands."""

from steppe.cli.flags import (
    api_command,
    argument,
    option,
    output_flags,
    paging_flags,
    switch,
    ui_flag,
)
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.http.lookup import EVALUATION, find
from steppe.cli.invocation import UsageError
from steppe.cli.monitor import EvalMonitor
from steppe.cli.show import placement, tables
from steppe.cli.show.output import Printer, confirm, echo, pairs, section, short_id
from steppe.cli.show.units import age, plural, timestamp


@api_command()
@option("job", "Only those of this job.")
@option("status", "Only those with this status.")
@paging_flags
@output_flags
def list_evaluations(
    client: ApiClient, job: str | None, status: str | None, page: Document, printer: Printer
) -> None:
    query = {"job": job, "status": status, **page}
    tables.show_list(client, printer, "/evaluations", tables.evaluations, "No evals found", **query)


@api_command()
@argument("evaluation")
@switch("monitor", "Follow it to its end, and exit as job run would.")
@output_flags
@ui_flag()
def status(client: ApiClient, evaluation: str, monitor: bool, printer: Printer) -> int:
    if not monitor:
        show(client, printer, evaluation)
        return 0
    printer.forbid_formats("-monitor")
    found = find(client, EVALUATION, evaluation)
    return EvalMonitor(verbose=printer.verbose).follow(
        client.scoped(found["Namespace"]), found["ID"]
    )


@api_command()
@argument("evaluation", required=False)
@option("filter", "Delete all that match this expression.", metavar="EXPRESSION")
@switch("yes", "Do not ask.")
def delete(client: ApiClient, evaluation: str | None, filter: str | None, yes: bool) -> None:
    """Delete evaluations. First pause the broker, with "operator scheduler set-config"."""
    if bool(evaluation) == bool(filter):
        raise UsageError("Give either an evaluation's ID or -filter.")
    if evaluation:
        chosen: Document = {"EvalIDs": [find(client, EVALUATION, evaluation)["ID"]]}
    else:
        chosen = {"Filter": filter}
        count = client.scoped("*").get("/evaluations/count", filter=filter)
        if not (yes or confirm(f"Delete {plural(count['Count'], 'evaluation')}?")):
            return
    deleted = client.delete("/evaluations", chosen)["Count"]
    echo(f"Successfully deleted {plural(deleted, 'evaluation')}")


def show(client: ApiClient, printer: Printer, prefix: str) -> None:
    evaluation = find(client, EVALUATION, prefix)
    if printer.emit(evaluation):
        return
    echo(pairs(_details(evaluation, printer.verbose)))
    if allocations := client.get(route("evaluation", evaluation["ID"], "allocations")):
        section("Placed Allocations", tables.allocations(allocations, printer.verbose))
    if failed := evaluation.get("FailedTGAllocs"):
        section("Failed Placements", placement.failures(failed))


def _details(evaluation: Document, verbose: bool) -> dict[str, object]:
    def related(field: str) -> str | None:
        return short_id(evaluation.get(field), verbose) or None

    return {
        "ID": related("ID"),
        "Create Time": age(evaluation["CreateTime"], verbose),
        "Modify Time": age(evaluation["ModifyTime"], verbose),
        "Status": evaluation["Status"],
        "Status Description": evaluation.get("StatusDescription") or evaluation["Status"],
        "Type": evaluation["Type"],
        "TriggeredBy": evaluation["TriggeredBy"],
        "Job ID": evaluation["JobID"],
        "Namespace": evaluation["Namespace"],
        "Node ID": related("NodeID"),
        "Priority": evaluation["Priority"],
        "Placement Failures": bool(evaluation.get("FailedTGAllocs")),
        "Wait Until": timestamp(evaluation.get("WaitUntil")) or None,
        "Previous Eval": related("PreviousEval"),
        "Next Eval": related("NextEval"),
        "Blocked Eval": related("BlockedEval"),
    }
