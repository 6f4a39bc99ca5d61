"""The progress view for a terminal: a bar for each group, and a row for each allocation."""

import contextlib
from collections.abc import Iterator, Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from steppe.cli import invocation
from steppe.cli.http.client import Document
from steppe.cli.show.output import cell, escape_controls, short_id
from steppe.cli.show.progress import ProgressView, health_or_status, task_failure

_MAX_ALLOCATIONS = 12
_COLOURS = {"healthy": "green", "running": "cyan", "pending": "yellow", "complete": "dim"}


class _LiveProgressView(ProgressView):
    """Redraws in place. API data is wrapped in `Text`, so rich never reads it as markup."""

    def __init__(self, verbose: bool, live: Live, spinner: Spinner) -> None:
        super().__init__(verbose)
        self._live, self._spinner = live, spinner

    def write(self, text: str, colour: str | None = None) -> None:
        self._live.console.print(Text(escape_controls(text), colour or ""), soft_wrap=True)

    def update_deployment(self, deployment: Document, allocations: Sequence[Document]) -> None:
        self._spinner.update(text=Text(cell(deployment["StatusDescription"])))
        view = Group(self._spinner, _bars(deployment), self._rows(allocations))
        self._live.update(view, refresh=True)

    def _rows(self, allocations: Sequence[Document]) -> Table:
        rows = Table.grid(padding=(0, 2), pad_edge=True)
        ordered = sorted(
            allocations, key=lambda each: (health_or_status(each) == "healthy", each["Name"])
        )
        for each in ordered[:_MAX_ALLOCATIONS]:
            state = health_or_status(each)
            rows.add_row(
                Text(short_id(each["ID"], self.verbose), "dim"),
                Text(cell(each["Name"])),
                Text(cell(each["NodeName"]), "dim"),
                Text(cell(state), _COLOURS.get(state, "red")),
                Text(task_failure(each)),
            )
        if hidden := ordered[_MAX_ALLOCATIONS:]:
            rows.add_row("", Text(f"and {len(hidden)} more", "dim"))
        return rows


def _bars(deployment: Document) -> Table:
    bars = Table.grid(padding=(0, 2), pad_edge=True)
    for name, group in sorted(deployment["TaskGroups"].items()):
        healthy, wanted = group["HealthyAllocs"], group["DesiredTotal"]
        bars.add_row(
            Text(cell(name), "bold"),
            ProgressBar(wanted, healthy, width=24, complete_style="cyan"),
            Text(f"{healthy} of {wanted} healthy"),
        )
    return bars


@contextlib.contextmanager
def live_progress(verbose: bool) -> Iterator[ProgressView]:
    is_plain = invocation.current().colour is False
    console = Console(color_system=None if is_plain else "auto")
    spinner = Spinner("line" if console.options.ascii_only else "dots", Text("Scheduling"))
    with Live(
        spinner, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
    ) as live:
        console.show_cursor()  # or Ctrl-Z, or a kill, would leave it hidden
        yield _LiveProgressView(verbose, live, spinner)
