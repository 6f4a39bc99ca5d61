"""The keys that encrypt the secrets in the state."""

from collections.abc import Sequence

from steppe.cli.flags import api_command, shows, switch
from steppe.cli.http.client import Client, Document
from steppe.cli.show import tables
from steppe.cli.show.output import View, say, short, table
from steppe.cli.show.units import timestamp


@api_command()
@shows
def list_keys(client: Client, view: View) -> None:
    tables.show_list(client, view, "/operator/keyring/keys", _layout, "")


@api_command()
@switch("full", "Also encrypt every variable again, under the new key.")
@switch("now", "Use the new key at once. Steppe always does.", expose_value=False)
@shows
def rotate(client: Client, full: bool, view: View) -> None:
    """Make a new key for secrets written from now on. Earlier keys stay, to open earlier ones."""
    key = client.put("/operator/keyring/rotate", full=full or None)["Key"]
    if not view.emit(key):
        say(_layout([key], view.verbose))


def _layout(keys: Sequence[Document], verbose: bool) -> str:
    rows = ([short(k["KeyID"], verbose), k["State"], timestamp(k["CreateTime"])] for k in keys)
    return table("Key|State|Create Time", rows)
