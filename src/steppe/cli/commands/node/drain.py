"""`node drain` and `node eligibility`."""

from steppe.cli.flags import api_command, argument, combine, key_values, option, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.http.lookup import find_node
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import cell, confirm, echo
from steppe.cli.show.progress import ProgressView
from steppe.cli.show.units import SECOND
from steppe.cli.values import duration

_DEFAULT_DEADLINE = 3600 * SECOND

_node_parameters = combine(
    argument("prefix", required=False, metavar="[NODE]"),
    switch("self", "The agent's own node.", to="is_self"),
)


@api_command()
@_node_parameters
@switch("enable", "Allow new work.")
@switch("disable", "Forbid new work.")
def eligibility(
    client: ApiClient, prefix: str | None, is_self: bool, enable: bool, disable: bool
) -> None:
    if enable == disable:
        raise UsageError("Give either -enable or -disable.")
    node_id = find_node(client, prefix, is_self)["ID"]
    wanted = "eligible" if enable else "ineligible"
    client.put(route("node", node_id, "eligibility"), {"NodeID": node_id, "Eligibility": wanted})
    echo(f'Node "{node_id}" scheduling eligibility set: {wanted} for scheduling')


@api_command()
@_node_parameters
@switch("enable", "Start the drain.")
@switch("disable", "Cancel the drain.")
@switch("monitor", "Only follow a drain that is under way.")
@option("deadline", "Stop what remains after this long; 1h if not given.", type=duration)
@switch("force", "Stop everything at once.")
@switch("no-deadline", "Wait for as long as it takes.")
@switch("ignore-system", "Leave system jobs running.")
@switch("keep-ineligible", "With -disable, still forbid new work.")
@option("m", "Record this message.", to="message")
@option("meta", "Record this too.", multiple=True, metavar="KEY=VALUE")
@switch("detach", "Do not wait.")
@switch("yes", "Do not ask about a partial ID.")
def drain(
    client: ApiClient, prefix: str | None, is_self: bool, enable: bool, disable: bool,
    monitor: bool, deadline: int | None, force: bool, no_deadline: bool, ignore_system: bool,
    keep_ineligible: bool, message: str | None, meta: tuple[str, ...], detach: bool, yes: bool,
) -> None:  # fmt: skip
    if enable + disable + monitor != 1:
        raise UsageError("Give one of -enable, -disable and -monitor.")
    if not enable and (deadline is not None or force or no_deadline or ignore_system):
        raise UsageError("-deadline, -force, -no-deadline and -ignore-system need -enable.")
    spec = {"Deadline": _deadline(deadline, force, no_deadline), "IgnoreSystemJobs": ignore_system}
    notes = key_values(meta)
    if message:
        notes["message" if enable else "cancel_message"] = message
    node = find_node(client, prefix, is_self)
    if monitor:
        if node["DrainStrategy"]:
            _follow(client, node["ID"])
        else:
            echo("No drain strategy set")
        return
    question = f'{"Enable" if enable else "Disable"} draining for node "{node["ID"]}"?'
    if not (yes or is_self or prefix in (node["ID"], node["Name"]) or confirm(question)):
        echo("Canceling drain toggle")
        return
    request = {
        "NodeID": node["ID"],
        "DrainSpec": spec if enable else None,
        "MarkEligible": disable and not keep_ineligible,
        "Meta": notes,
    }
    client.put(route("node", node["ID"], "drain"), request)
    echo(f'Node "{node["ID"]}" drain strategy {"set" if enable else "unset"}')
    if enable and not detach:
        _follow(client, node["ID"])


def _deadline(deadline: int | None, force: bool, no_deadline: bool) -> int:
    if (deadline is not None) + force + no_deadline > 1:
        raise UsageError("Give only one of -deadline, -force and -no-deadline.")
    if deadline is not None and deadline <= 0:
        raise UsageError("-deadline must be above zero. To stop at once, use -force.")
    return -SECOND if force else 0 if no_deadline else deadline or _DEFAULT_DEADLINE


def _follow(client: ApiClient, node_id: str) -> None:
    progress, everywhere = ProgressView(), client.scoped("*")
    progress.heading("Monitoring the drain. Ctrl-C stops the monitoring, and not the drain")
    seen: set[str] = set()
    for node in client.watch(route("node", node_id), progress.detail, wait="500ms"):
        allocations = everywhere.get_with_retry(
            route("node", node_id, "allocations"), progress.detail
        ).body
        seen.update(each["ID"] for each in allocations if _is_active(each))
        for each in allocations:
            if each["ID"] in seen and (stage := _stage(each)):
                subject = f"Allocation {progress.quoted_id(each['ID'])} ({cell(each['Name'])})"
                progress.report_change(subject, stage)
        is_leaving = any(_stage(each) == "stopping" for each in allocations)
        if not node["DrainStrategy"] and not (is_leaving and node["Status"] == "ready"):
            outcome = (node["LastDrain"] or {}).get("Status", "complete")
            progress.heading(f'Drain {outcome} for node "{node_id}"')
            return


def _is_active(allocation: Document) -> bool:
    return allocation["ClientStatus"] in ("pending", "running", "unknown")


def _stage(allocation: Document) -> str:
    if not _is_active(allocation):
        return str(allocation["ClientStatus"])
    if allocation["DesiredStatus"] != "run":
        return "stopping"
    return "marked for migration" if allocation["DesiredTransition"].get("Migrate") else ""
