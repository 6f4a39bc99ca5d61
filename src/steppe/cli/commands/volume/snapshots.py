"""The `volume snapshot` commands, for CSI volumes."""

from collections.abc import Sequence

from steppe.cli.commands.volume.common import secret_flag, with_secrets
from steppe.cli.flags import COUNT, api_command, argument, key_values, option, output_flags
from steppe.cli.http.client import ApiClient, Document
from steppe.cli.show.output import Printer, echo, note_next_page, table
from steppe.cli.show.units import size, timestamp
from steppe.model.time import SECOND

_ROUTE = "/volumes/snapshot"


@api_command()
@argument("volume")
@argument("name", default="")
@option("parameter", "One for the plugin.", to="parameters", multiple=True, metavar="KEY=VALUE")
@secret_flag
@output_flags
def create(
    client: ApiClient,
    volume: str,
    name: str,
    parameters: tuple[str, ...],
    secrets: tuple[str, ...],
    printer: Printer,
) -> None:
    asked = {"SourceVolumeID": volume, "Name": name, "Parameters": key_values(parameters)}
    _show(with_secrets(client, secrets).put(_ROUTE, {"Snapshots": [asked]})["Snapshots"], printer)


@api_command()
@argument("plugin")
@argument("snapshot")
@secret_flag
def delete(client: ApiClient, plugin: str, snapshot: str, secrets: tuple[str, ...]) -> None:
    with_secrets(client, secrets).delete(_ROUTE, plugin_id=plugin, snapshot_id=snapshot)


@api_command()
@option("plugin", "The plugin to ask.", to="plugin_id", required=True)
@option("per-page", "List at most this many.", type=COUNT)
@option("page-token", "Continue an earlier list.", to="next_token", metavar="TOKEN")
@secret_flag
@output_flags
def list_snapshots(
    client: ApiClient, secrets: tuple[str, ...], printer: Printer, **query: object
) -> None:
    answer = with_secrets(client, secrets).get(_ROUTE, **query)
    _show(answer["Snapshots"], printer)
    note_next_page(answer["NextToken"])


def _show(snapshots: Sequence[Document], printer: Printer) -> None:
    if not printer.emit(snapshots):
        rows = (
            [
                each["ID"],
                each["ExternalSourceVolumeID"],
                size(each["SizeBytes"]),
                timestamp(each["CreateTime"] * SECOND),
                each["IsReady"],
            ]
            for each in snapshots
        )
        echo(table("Snapshot ID|External Volume ID|Size|Create Time|Ready", rows))
