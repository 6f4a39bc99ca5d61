"""`eval list` and `eval status`."""

import click

from steppe.cli.flags import api_command, option, paged, shows, switch
from steppe.cli.http.client import Client, Document, route
from steppe.cli.http.lookup import EVALUATION, find
from steppe.cli.monitor import Follower
from steppe.cli.show import placement, tables
from steppe.cli.show.output import View, pairs, say, section, short
from steppe.cli.show.units import age, timestamp


@api_command()
@option("job", "Only those of this job.")
@option("status", "Only those with this status.")
@paged
@shows
def list_evaluations(
    client: Client, job: str | None, status: str | None, page: Document, view: View
) -> None:
    query = {"job": job, "status": status, **page}
    tables.show_list(client, view, "/evaluations", tables.evaluations, "No evals found", **query)


@api_command()
@click.argument("evaluation")
@switch("monitor", "Follow it to its end, and exit as job run would.")
@shows
def status(client: Client, evaluation: str, monitor: bool, view: View) -> int:
    if not monitor:
        show(client, view, evaluation)
        return 0
    view.forbid_formats("-monitor")
    found = find(client, EVALUATION, evaluation)
    return Follower(verbose=view.verbose).follow(client.within(found["Namespace"]), found["ID"])


def show(client: Client, view: View, prefix: str) -> None:
    evaluation = find(client, EVALUATION, prefix)
    if view.emit(evaluation):
        return
    say(pairs(_facts(evaluation, view.verbose)))
    if allocations := client.get(route("evaluation", evaluation["ID"], "allocations")):
        section("Placed Allocations", tables.allocations(allocations, view.verbose))
    if failed := evaluation.get("FailedTGAllocs"):
        section("Failed Placements", placement.failures(failed))


def _facts(evaluation: Document, verbose: bool) -> dict[str, object]:
    def related(field: str) -> str | None:
        return short(evaluation.get(field), verbose) or None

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
