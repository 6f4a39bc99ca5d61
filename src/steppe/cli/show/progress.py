"""How a command that follows something tells of it: plain lines here, a live view in `live`."""

import time
from collections.abc import Sequence

from steppe.cli.http.client import Document
from steppe.cli.show.output import cell, say, short
from steppe.cli.show.units import timestamp


class Progress:
    """One line for each thing that happens."""

    def __init__(self, verbose: bool = False) -> None:
        self.verbose = verbose
        self._told: dict[str, str] = {}

    def name(self, identifier: str) -> str:
        return f'"{short(identifier, self.verbose)}"'

    def step(self, text: str, colour: str | None = None) -> None:
        self.write(f"==> {timestamp(time.time_ns())}: {text}", colour)

    def detail(self, text: str) -> None:
        self.write(f"    {timestamp(time.time_ns())}: {text}")

    def write(self, text: str, colour: str | None = None) -> None:
        say(text, colour)

    def rollout(self, deployment: Document, allocations: Sequence[Document]) -> None:
        """Called often, whether or not anything has changed."""
        for each in allocations:
            subject = f"Allocation {self.name(each['ID'])} ({cell(each['Name'])})"
            self.tell(subject, "; ".join(filter(None, (condition(each), trouble(each)))))
        for name, group in deployment["TaskGroups"].items():
            healthy = f"{group['HealthyAllocs']} of {group['DesiredTotal']} healthy"
            self.tell(f'Group "{cell(name)}"', healthy)

    def tell(self, subject: str, state: str) -> None:
        """Only if that is news."""
        if self._told.get(subject) != state:
            self._told[subject] = state
            self.detail(f"{subject}: {state}")


def condition(allocation: Document) -> str:
    """One word: its health once that is judged, or else its status."""
    healthy = (allocation["DeploymentStatus"] or {}).get("Healthy")
    if healthy is None or allocation["ClientStatus"] != "running":
        return str(allocation["ClientStatus"])
    return "healthy" if healthy else "unhealthy"


def trouble(allocation: Document) -> str:
    """What last went wrong with a task that is not running, if anything did."""
    if allocation["DesiredStatus"] != "run" and allocation["ClientStatus"] != "failed":
        return ""  # it was told to stop. One that failed may be told so too, by a rollback
    for name, task in (allocation["TaskStates"] or {}).items():
        causes = [event for event in task["Events"] or () if _is_cause(event)]
        if causes and task["State"] != "running":
            return cell(f'task "{name}": {causes[-1]["DisplayMessage"]}')
    return ""


def _is_cause(event: Document) -> bool:
    return bool(event["ExitCode"] or event["Signal"] or "Fail" in event["Type"])
