"""`operator metrics`."""

from steppe.cli.flags import api_command, option, output_flags, switch
from steppe.cli.http.client import ApiClient
from steppe.cli.show.output import Printer, echo, print_json
from steppe.cli.values import Choice


@api_command()
@option("format", "Print them as Prometheus reads them.", to="kind", type=Choice(["prometheus"]))
@switch("pretty", "Indent the JSON.")
@output_flags
def show(client: ApiClient, kind: str | None, pretty: bool, printer: Printer) -> None:
    """Print the metrics of the agent that is asked, as JSON. The cluster's are on the leader."""
    if kind:
        printer.forbid_formats("-format")
        echo(b"".join(client.stream("/metrics", format=kind)).decode().rstrip())
    elif not printer.emit(metrics := client.get("/metrics")):
        print_json(metrics, indent=4 if pretty else None)
