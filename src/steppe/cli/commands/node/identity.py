"""`node intro create` and `node identity get`."""

from steppe.cli.flags import api_command, argument, option, output_flags
from steppe.cli.http.client import ApiClient
from steppe.cli.http.lookup import NODE, find
from steppe.cli.show.output import Printer, echo, sorted_pairs
from steppe.cli.values import duration


@api_command()
@option("node-name", "Only a node of this name may join with it.", default="")
@option("node-pool", "The pool that the node must be in.", default="default")
@option("ttl", "How long it lasts.", type=duration, default="5m")
@output_flags
def introduce(
    client: ApiClient, node_name: str, node_pool: str, ttl: int, printer: Printer
) -> None:
    """Print a token for a new node's client.join_token. It gives no other right."""
    asked = {"NodeName": node_name, "NodePool": node_pool, "TTL": ttl}
    if not printer.emit(answer := client.put("/acl/identity/client-introduction-token", asked)):
        echo(answer["JWT"])


@api_command()
@argument("node")
@output_flags
def get(client: ApiClient, node: str, printer: Printer) -> None:
    claims = client.get("/client/identity", node_id=find(client, NODE, node)["ID"])["Claims"]
    if not printer.emit(claims):
        echo(sorted_pairs(claims))
