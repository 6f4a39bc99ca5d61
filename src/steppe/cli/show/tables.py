"""The tables and reports that several commands print."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from steppe.cli.http.client import ApiClient, Document
from steppe.cli.show.output import (
    Printer,
    cell,
    echo,
    echo_err,
    note_next_page,
    pairs,
    short_id,
    table,
)
from steppe.cli.show.units import age, timestamp

_MOST_WAITS = 5

Layout = Callable[[Sequence[Document], bool], str]  # records, and whether to be verbose


def show_list(
    client: ApiClient, printer: Printer, path: str, layout: Layout, nothing: str, /, **query: object
) -> None:
    """Fetch a list, or a page of one, and print it as the user asked."""
    reply = client.request("GET", path, **query)
    if reply.warning:
        echo_err(f"Warning: {reply.warning}")
    show_records(printer, reply.body, layout, nothing)
    note_next_page(reply.next_token)


def show_records(
    printer: Printer, records: Sequence[Document], layout: Layout, nothing: str
) -> None:
    if not printer.emit(records) and (records or nothing):
        echo(layout(records, printer.verbose) if records else nothing)


def show_causes(explanation: Document, verbose: bool) -> None:
    """Print what is wrong with a job and what it waits for, if anything, and an empty line."""
    causes, waiting = explanation.get("Causes", ()), explanation["Waiting"]
    for cause in causes:
        echo(cell(cause["Summary"]), colour="yellow" if cause.get("IsWait") else "red")
        if cause["AllocID"]:
            others = f", and {cause['Others']} more" if cause["Others"] else ""
            where = f"{cause['AllocName']} on {cause['NodeName']}"
            echo(cell(f"  Allocation {short_id(cause['AllocID'], verbose)} ({where}){others}"))
        for line in cause["Output"]:
            echo(f"  {cause['OutputOf']} | {line}")
    if waiting:
        echo("Waiting", colour="yellow")
        shown = waiting if verbose else waiting[:_MOST_WAITS]
        for sentence in shown:
            echo(f"  {cell(sentence)}")
        if hidden := len(waiting) - len(shown):
            echo(f"  And {hidden} more: add -verbose.")
    if causes or waiting:
        echo()


def columns(rows: Iterable[Mapping[str, object]]) -> str:
    """Format one or more rows as a table. A column that is None in every row is left out."""
    listed = list(rows)
    titles = [title for title in listed[0] if any(row[title] is not None for row in listed)]
    return table("|".join(titles), ([row[title] for title in titles] for row in listed))


def jobs(
    stubs: Sequence[Document],
    verbose: bool = False,
    healths: Mapping[tuple[str, str], Document] | None = None,
) -> str:
    def health_of(job: Document) -> str | None:
        found = (healths or {}).get((job["Namespace"], job["ID"]))
        return job_health(found) if found else None

    is_mixed = len({job["Namespace"] for job in stubs}) > 1
    return columns(
        {
            "ID": job["ID"],
            "Namespace": job["Namespace"] if is_mixed or verbose else None,
            "Type": job_type(job),
            "Priority": job["Priority"],
            "Status": job_status(job),
            "Submit Date": timestamp(job["SubmitTime"]),
            "Health": health_of(job),  # last, so that scripts find the others where Nomad has them
        }
        for job in stubs
    )


def job_health(health: Document) -> str:
    is_short = health["Groups"] and health["Ready"] + health["Complete"] < health["Wanted"]
    copies = f" ({health['Ready']} of {health['Wanted']} ready)" if is_short else ""
    return f"{health['Health']}{copies}"


def job_type(job: Document) -> str:
    is_parameterized = job["ParameterizedJob"] and not job.get("Dispatched")
    marks = ["periodic"] * bool(job["Periodic"]) + ["parameterized"] * bool(is_parameterized)
    return "/".join([job["Type"], *marks])


def job_status(job: Document) -> str:
    how = "stopped" if job["Stop"] else job.get("Outcome")
    return f"{job['Status']} ({how})" if how else str(job["Status"])


def allocations(stubs: Sequence[Document], verbose: bool = False) -> str:
    return columns(
        {
            "ID": short_id(each["ID"], verbose),
            "Eval ID": each["EvalID"] if verbose else None,
            "Node ID": short_id(each["NodeID"], verbose),
            "Node Name": each["NodeName"] if verbose else None,
            "Task Group": each["TaskGroup"],
            "Version": job_version(each),
            "Desired": each["DesiredStatus"],
            "Status": each["ClientStatus"],
            "Created": age(each["CreateTime"], verbose),
            "Modified": age(each["ModifyTime"], verbose),
        }
        for each in newest_first(stubs)
    )


def job_version(allocation: Document) -> object:
    return (allocation.get("Job") or {}).get("Version", allocation.get("JobVersion"))


def nodes(stubs: Sequence[Document], verbose: bool = False) -> str:
    return columns(node_row(node, verbose) for node in stubs)


def node_row(node: Document, verbose: bool) -> dict[str, object]:
    return {
        "ID": short_id(node["ID"], verbose),
        "Node Pool": node["NodePool"],
        "DC": node["Datacenter"],
        "Name": node["Name"],
        "Class": node["NodeClass"],
        "Address": node["Address"] if verbose else None,
        "Version": node["Version"] if verbose else None,
        "Drain": node["Drain"],
        "Eligibility": node["SchedulingEligibility"],
        "Status": node["Status"],
    }


def evaluations(records: Sequence[Document], verbose: bool = False) -> str:
    return columns(
        {
            "ID": short_id(each["ID"], verbose),
            "Priority": each["Priority"],
            "Triggered By": each["TriggeredBy"],
            "Job ID": each["JobID"],
            "Namespace": each["Namespace"],
            "Node ID": short_id(each.get("NodeID"), verbose),
            "Status": each["Status"],
            "Placement Failures": bool(each.get("FailedTGAllocs")),
        }
        for each in newest_first(records)
    )


def deployments(records: Sequence[Document], verbose: bool = False) -> str:
    return columns(_deployment_row(each, verbose) for each in newest_first(records))


def deployment(record: Document, verbose: bool = False) -> str:
    """One deployment, with a row for each of its groups."""
    head = pairs(_deployment_row(record, verbose))
    if not (groups := record["TaskGroups"]):
        return head
    rows = (
        {
            "Task Group": name,
            "Auto Revert": group["AutoRevert"] or None,
            "Promoted": group["Promoted"] if group["DesiredCanaries"] else None,
            "Desired": group["DesiredTotal"],
            "Canaries": group["DesiredCanaries"] or None,
            "Placed": group["PlacedAllocs"],
            "Healthy": group["HealthyAllocs"],
            "Unhealthy": group["UnhealthyAllocs"],
            "Progress Deadline": timestamp(group["RequireProgressBy"]) or None,
        }
        for name, group in sorted(groups.items())
    )
    return f"{head}\n\nDeployed\n{columns(rows)}"


def _deployment_row(record: Document, verbose: bool) -> dict[str, object]:
    return {
        "ID": short_id(record["ID"], verbose),
        "Job ID": record["JobID"],
        "Job Version": record["JobVersion"],
        "Status": record["Status"],
        "Description": record["StatusDescription"],
    }


def names_and_descriptions(records: Sequence[Document], verbose: bool = False) -> str:
    """The table for namespaces, node pools, quotas and policies."""
    return table("Name|Description", ([each["Name"], each["Description"]] for each in records))


def newest_first(records: Iterable[Document]) -> list[Document]:
    return sorted(records, key=lambda each: -each["CreateIndex"])


def is_delayed(evaluation: Document) -> bool:
    return evaluation["Status"] == "pending" and bool(timestamp(evaluation.get("WaitUntil")))
