"""`operator metrics`."""

import click

from steppe.cli.flags import api_command, option, shows, switch
from steppe.cli.http.client import Client
from steppe.cli.show.output import View, print_json, say


@api_command()
@option(
    "format", "Print them as Prometheus reads them.", to="kind", type=click.Choice(["prometheus"])
)
@switch("pretty", "Indent the JSON.")
@shows
def show(client: Client, kind: str | None, pretty: bool, view: View) -> None:
    """Print the metrics of the agent that is asked, as JSON. The cluster's are on the leader."""
    if kind:
        view.forbid_formats("-format")
        say(b"".join(client.stream("/metrics", format=kind)).decode().rstrip())
    elif not view.emit(metrics := client.get("/metrics")):
        print_json(metrics, indent=4 if pretty else None)
