"""The `node meta` commands."""

from steppe.cli.flags import api_command, argument, key_values, option, output_flags
from steppe.cli.http.client import ApiClient
from steppe.cli.http.lookup import NODE, find
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import Printer, echo, section, sorted_pairs

_PATH = "/client/metadata"
_node_id = option("node-id", "This node, in place of the agent's own.", metavar="NODE")


@api_command()
@argument("settings", multiple=True, metavar="[KEY=VALUE]...")
@_node_id
@option("unset", "Remove these keys.", default="", metavar="KEY,...")
def apply(client: ApiClient, settings: tuple[str, ...], node_id: str | None, unset: str) -> None:
    changes = {**dict.fromkeys(filter(None, unset.split(","))), **key_values(settings)}
    if not changes:
        raise UsageError("Give at least one KEY=VALUE, or -unset.")
    client.put(_PATH, {"Meta": changes}, node_id=_full_id(client, node_id))


@api_command()
@_node_id
@output_flags
def read(client: ApiClient, node_id: str | None, printer: Printer) -> None:
    meta = client.get(_PATH, node_id=_full_id(client, node_id))
    if printer.emit(meta):
        return
    echo(f"All Meta\n{sorted_pairs(meta['Meta'])}".rstrip())
    dynamic = {k: "<unset>" if v is None else v for k, v in (meta["Dynamic"] or {}).items()}
    section("Dynamic Meta", sorted_pairs(dynamic))
    section("Static Meta", sorted_pairs(meta["Static"]))


def _full_id(client: ApiClient, prefix: str | None) -> str | None:
    return None if prefix is None else find(client, NODE, prefix)["ID"]
