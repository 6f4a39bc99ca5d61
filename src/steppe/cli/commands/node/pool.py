"""The `node pool` commands."""

from steppe.cli.files.sources import write_new
from steppe.cli.flags import (
    api_command,
    argument,
    command,
    option,
    output_flags,
    paging_flags,
    switch,
)
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.http.lookup import NODE_POOL, find
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, echo, pairs, section, sorted_pairs
from steppe.cli.values import Choice

_EXAMPLE = """\
node_pool "example" {
  description = "Nodes join it with node_pool in their client block, and jobs with node_pool."

  meta {
    owner = "platform"
  }

  # Overrides the cluster's settings for the jobs in this pool.
  scheduler_config {
    scheduler_algorithm = "spread"
  }
}
"""
_EXAMPLE_JSON = """\
{
  "Name": "example",
  "Description": "An example",
  "Meta": {"owner": "platform"},
  "SchedulerConfiguration": {"SchedulerAlgorithm": "spread"}
}
"""


@command()
@argument("file", required=False)
@option("out", "The file's format.", type=Choice(["hcl", "json"]), default="hcl")
@switch("quiet", "Print nothing.")
def init(file: str | None, out: str, quiet: bool) -> None:
    path = file or f"pool.nomad.{out}"
    write_new(path, _EXAMPLE_JSON if out == "json" else _EXAMPLE)
    if not quiet:
        echo(f"Example node pool specification written to {path}")


@api_command()
@paging_flags
@output_flags
def list_pools(client: ApiClient, page: Document, printer: Printer) -> None:
    tables.show_list(
        client, printer, "/node/pools", tables.names_and_descriptions, "No node pools", **page
    )


@api_command()
@argument("pool")
@output_flags
def info(client: ApiClient, pool: str, printer: Printer) -> None:
    show(client, printer, pool)


def show(client: ApiClient, printer: Printer, name: str) -> None:
    pool = find(client, NODE_POOL, name)
    if printer.emit(pool):
        return
    echo(pairs({"Name": pool["Name"], "Description": pool["Description"]}))
    section("Metadata", sorted_pairs(pool["Meta"]) or "No metadata")
    config = pool["SchedulerConfiguration"] or {}
    settings = {
        "Scheduler Algorithm": config.get("SchedulerAlgorithm") or None,
        "Memory Oversubscription Enabled": config.get("MemoryOversubscriptionEnabled"),
    }
    section("Scheduler Configuration", pairs(settings) or "No scheduler configuration")


@api_command()
@argument("pool")
@paging_flags
@output_flags
def nodes(client: ApiClient, pool: str, page: Document, printer: Printer) -> None:
    path = route("node", "pool", find(client, NODE_POOL, pool)["Name"], "nodes")
    tables.show_list(client, printer, path, tables.nodes, "No nodes", **page)


@api_command()
@argument("pool")
@paging_flags
@output_flags
def jobs(client: ApiClient, pool: str, page: Document, printer: Printer) -> None:
    path = route("node", "pool", find(client, NODE_POOL, pool)["Name"], "jobs")
    tables.show_list(client, printer, path, tables.jobs, "No jobs", **page)


@api_command()
@argument("path")
@switch("json", "The file is JSON.", to="is_json")
def apply(client: ApiClient, path: str, is_json: bool) -> None:
    from steppe.cli.files.specfile import read_node_pool

    pool = read_node_pool(path, is_json)
    client.put("/node/pools", pool)
    echo(f'Successfully applied node pool "{pool.get("Name")}"!')


@api_command()
@argument("pool")
def delete(client: ApiClient, pool: str) -> None:
    client.delete(route("node", "pool", pool))
    echo(f'Successfully deleted node pool "{pool}"!')
