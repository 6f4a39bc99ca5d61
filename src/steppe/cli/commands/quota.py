"""The `quota` commands."""

import json
from collections.abc import Iterator
from pathlib import Path

from steppe.cli.files.sources import write_new
from steppe.cli.flags import api_command, argument, command, output_flags, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.http.lookup import ResourceKind, find
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, echo, echo_err, pairs, print_json, section, table

_QUOTA = ResourceKind("quota", "/quotas", "/quota", "Name", has_uuid=False)
_COMPUTE = {"CPU": "CPU", "Cores": "Core", "MemoryMB": "Memory", "MemoryMaxMB": "Memory Max"}

_EXAMPLE = """\
name        = "default-quota"
description = "What the namespaces that name this quota may hold between them"

limit {
  region = "global"

  # 0 is no limit, and -1 allows none.
  region_limit {
    cpu    = 2500 # MHz
    memory = 1000 # MiB

    storage {
      variables = "10 MiB"
    }
  }
}
"""
_EXAMPLE_JSON = {
    "Name": "default-quota",
    "Description": "What the namespaces that name this quota may hold between them",
    "Limits": [
        {
            "Region": "global",
            "RegionLimit": {"CPU": 2500, "MemoryMB": 1000, "Storage": {"VariablesMB": 10}},
        }
    ],
}


@api_command()
@output_flags
def list_quotas(client: ApiClient, printer: Printer) -> None:
    tables.show_list(client, printer, "/quotas", tables.names_and_descriptions, "No quotas found")


@api_command()
@argument("name")
@output_flags
def status(client: ApiClient, name: str, printer: Printer) -> None:
    quota = find(client, _QUOTA, name)
    if printer.emit(quota):
        return
    details = {"Name": quota["Name"], "Description": quota["Description"]}
    echo(pairs(details | {"Limits": len(quota["Limits"])}))
    show_usage(client, quota)


def show_usage(client: ApiClient, quota: Document) -> None:
    used = client.get(route("quota", "usage", quota["Name"]))["Used"]
    rows = [row for limit in quota["Limits"] for row in _rows(limit, used.get(limit["Hash"]))]
    if rows:
        titles = "".join(f"{title} Usage|" for title in _COMPUTE.values())
        section("Quota Limits", table(f"Region|Node Pool|{titles}Variables Usage", rows))


@api_command()
@argument("name")
@output_flags
def inspect(client: ApiClient, name: str, printer: Printer) -> None:
    quota = find(client, _QUOTA, name)
    if printer.emit(quota):
        return
    usage = client.get(route("quota", "usage", quota["Name"]))
    usages = {each["Region"]: usage for each in usage["Used"].values()}
    print_json({"Spec": quota, "Usages": usages, "UsageLookupErrors": {}})


@api_command()
@argument("file")
@switch("json", "The file is JSON.", to="is_json")
def apply(client: ApiClient, file: str, is_json: bool) -> None:
    """Create or update a quota, from a file, or - for standard input."""
    from steppe.cli.files.quota_file import read_quota

    quota = read_quota(file, is_json)
    for warning in client.put("/quota", quota)["Warnings"].splitlines():
        echo_err(f"Warning: {warning}")
    echo(f'Successfully applied quota specification "{quota.get("Name")}"!')


@api_command()
@argument("name")
def delete(client: ApiClient, name: str) -> None:
    client.delete(route("quota", name))
    echo(f'Successfully deleted quota "{name}"!')


@command()
@argument("file", required=False)
@switch("json", "Write JSON.", to="as_json")
def init(file: str | None, as_json: bool) -> None:
    path = Path(file or ("spec.json" if as_json else "spec.hcl"))
    write_new(path, json.dumps(_EXAMPLE_JSON, indent=2) + "\n" if as_json else _EXAMPLE)
    echo(f"Example quota specification written to {path}")


def _rows(limit: Document, usage: Document | None) -> Iterator[list[str]]:
    """The table rows for one region's limit. `usage` is None for another region's."""
    most, used = limit["RegionLimit"], usage["RegionLimit"] if usage else {}
    variables = _share(used.get("Storage", {}), most["Storage"], "VariablesMB")
    yield [limit["Region"], "*", *(_share(used, most, each) for each in _COMPUTE), variables]
    used_in = {each["NodePool"]: each for each in used.get("NodePools", ())}
    for pool in most["NodePools"]:
        shares = (_share(used_in.get(pool["NodePool"], {}), pool, each) for each in _COMPUTE)
        yield [limit["Region"], pool["NodePool"], *shares, "-"]


def _share(used: Document, most: Document, field: str) -> str:
    return f"{used.get(field, '-')} / {max(most[field], 0) if most[field] else 'inf'}"
