"""Reports the progress of an evaluation, deployment or drain. `live` has the terminal version."""

import time
from collections.abc import Sequence

from steppe.cli.http.client import Document
from steppe.cli.show.output import cell, echo, short_id
from steppe.cli.show.units import timestamp


class ProgressView:
    """Prints one timestamped line for each thing that happens."""

    def __init__(self, verbose: bool = False) -> None:
        self.verbose = verbose
        self._reported: dict[str, str] = {}

    def quoted_id(self, identifier: str) -> str:
        return f'"{short_id(identifier, self.verbose)}"'

    def heading(self, text: str, colour: str | None = None) -> None:
        self.write(f"==> {timestamp(time.time_ns())}: {text}", colour)

    def detail(self, text: str) -> None:
        self.write(f"    {timestamp(time.time_ns())}: {text}")

    def write(self, text: str, colour: str | None = None) -> None:
        echo(text, colour)

    def update_deployment(self, deployment: Document, allocations: Sequence[Document]) -> None:
        """Show a deployment's state. Called on every poll, even if nothing has changed."""
        for each in allocations:
            subject = f"Allocation {self.quoted_id(each['ID'])} ({cell(each['Name'])})"
            self.report_change(
                subject, "; ".join(filter(None, (health_or_status(each), task_failure(each))))
            )
        for name, group in deployment["TaskGroups"].items():
            healthy = f"{group['HealthyAllocs']} of {group['DesiredTotal']} healthy"
            self.report_change(f'Group "{cell(name)}"', healthy)

    def report_change(self, subject: str, state: str) -> None:
        """Print the subject's state, unless it is the same as last time."""
        if self._reported.get(subject) != state:
            self._reported[subject] = state
            self.detail(f"{subject}: {state}")


def health_or_status(allocation: Document) -> str:
    """A running allocation's deployment health, if that is known, or else its client status."""
    healthy = (allocation["DeploymentStatus"] or {}).get("Healthy")
    if healthy is None or allocation["ClientStatus"] != "running":
        return str(allocation["ClientStatus"])
    return "healthy" if healthy else "unhealthy"


def task_failure(allocation: Document) -> str:
    """Describe the last failure of a task that is not running. Empty if there is none."""
    if allocation["DesiredStatus"] != "run" and allocation["ClientStatus"] != "failed":
        return ""  # stopped on request. A failed one still counts, as a rollback stops it too
    for name, task in (allocation["TaskStates"] or {}).items():
        causes = [event for event in task["Events"] or () if _is_failure(event)]
        if causes and task["State"] != "running":
            return cell(f'task "{name}": {causes[-1]["DisplayMessage"]}')
    return ""


def _is_failure(event: Document) -> bool:
    return bool(event["ExitCode"] or event["Signal"] or "Fail" in event["Type"])
