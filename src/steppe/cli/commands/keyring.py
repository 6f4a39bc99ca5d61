"""The `operator root keyring` commands, for the keys that encrypt stored secrets."""

from collections.abc import Sequence

from steppe.cli.flags import api_command, argument, output_flags, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, echo, short_id, table
from steppe.cli.show.units import timestamp


@api_command()
@output_flags
def list_keys(client: ApiClient, printer: Printer) -> None:
    tables.show_list(client, printer, "/operator/keyring/keys", _layout, "")


@api_command()
@switch("full", "Also encrypt every variable again, under the new key.")
@switch("now", "Use the new key at once. Steppe always does.", ignored=True)
@output_flags
def rotate(client: ApiClient, full: bool, printer: Printer) -> None:
    """Make a new key for secrets written from now on. Earlier keys stay, to open earlier ones."""
    key = client.put("/operator/keyring/rotate", full=full or None)["Key"]
    if not printer.emit(key):
        echo(_layout([key], printer.verbose))


@api_command()
@argument("key")
def remove(client: ApiClient, key: str) -> None:
    """Remove a key that nothing is encrypted with any more. It takes the whole ID."""
    client.delete(route("operator", "keyring", "key", key))
    echo(f'Removed encryption key "{key}"')


def _layout(keys: Sequence[Document], verbose: bool) -> str:
    rows = ([short_id(k["KeyID"], verbose), k["State"], timestamp(k["CreateTime"])] for k in keys)
    return table("Key|State|Create Time", rows)
