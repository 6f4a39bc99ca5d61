"""`job queue`, `job runs` and `job rerun`."""

from collections.abc import Sequence

from steppe.cli.flags import COUNT, api_command, argument, option, output_flags, switch
from steppe.cli.http.client import ApiClient, Document
from steppe.cli.http.lookup import find_job, find_job_or_runs
from steppe.cli.monitor import EvalMonitor, monitor_flags
from steppe.cli.run_monitor import follow_run, wait_flag
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, cell, note_next_page
from steppe.cli.show.units import SECOND, age, duration, size, timestamp

_PAGE = 100

_per_page = option(
    "per-page", f"Show this many, not {_PAGE}; 0 for all.", type=COUNT, default=_PAGE
)
_page_token = option("page-token", "Begin where the last page ended.")


@api_command()
@_per_page
@_page_token
@output_flags
def queue(client: ApiClient, per_page: int, page_token: str | None, printer: Printer) -> None:
    reply = client.request("GET", "/queue", per_page=per_page, next_token=page_token)
    with_namespace = client.namespace == "*"

    def as_table(entries: Sequence[Document], verbose: bool) -> str:
        return tables.columns(
            {
                "Position": each["Position"],
                "Job ID": each["JobID"],
                "Namespace": each["Namespace"] if with_namespace else None,
                "Priority": each["Priority"],
                "Submitted": age(each["SubmitTime"], verbose),
                "Reason": each["Reason"],
            }
            for each in entries
        )

    tables.show_records(printer, reply.body, as_table, "No batch jobs are waiting")
    note_next_page(reply.next_token)


@api_command()
@argument("job")
@switch("failed", "List only those that failed.")
@_per_page
@_page_token
@output_flags
def runs(
    client: ApiClient, job: str, failed: bool, per_page: int, page_token: str | None,
    printer: Printer,
) -> None:  # fmt: skip
    """List the finished runs of a batch job, or of its children, the latest first."""
    found = find_job_or_runs(client, job)
    query = {"failed": failed, "reverse": True, "per_page": per_page, "next_token": page_token}
    reply = found.client.request("GET", found.path("runs"), **query)
    tables.show_records(printer, reply.body, _runs_table, "No runs found")
    note_next_page(reply.next_token)


def _runs_table(found: Sequence[Document], verbose: bool) -> str:
    return tables.columns(
        {
            "Job ID": run["JobID"],
            "Version": run["JobVersion"] if verbose else None,
            "Outcome": run["Outcome"],
            "Exit Code": cell(run["ExitCode"]),
            "Started": timestamp(run["StartTime"]),
            "Duration": duration((run["EndTime"] - (run["StartTime"] or run["EndTime"])) / SECOND),
            "Node": run["NodeName"],
            "Peak Memory": size(run["PeakMemoryBytes"]) if run["PeakMemoryBytes"] else "",
        }
        for run in found
    )


@api_command()
@argument("job")
@switch("failed", "Run only the groups that failed or were skipped.")
@wait_flag
@monitor_flags
def rerun(client: ApiClient, job: str, failed: bool, wait: bool, monitor: EvalMonitor) -> int:
    found = find_job(client, job)
    answer = found.put("rerun", Failed=failed)
    return follow_run(found) if wait else monitor.follow(found.client, answer["EvalID"])
