"""Quotas."""

import json
from collections.abc import Iterator
from pathlib import Path

import click

from steppe.cli.files.sources import write_new
from steppe.cli.flags import api_command, command, shows, switch
from steppe.cli.http.client import Client, Document, route
from steppe.cli.http.lookup import Kind, find
from steppe.cli.show import tables
from steppe.cli.show.output import View, complain, pairs, print_json, say, section, table

_QUOTA = Kind("quota", "/quotas", "/quota", "Name", has_uuid=False)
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
@shows
def list_quotas(client: Client, view: View) -> None:
    tables.show_list(client, view, "/quotas", tables.described, "No quotas found")


@api_command()
@click.argument("name")
@shows
def status(client: Client, name: str, view: View) -> None:
    quota = find(client, _QUOTA, name)
    if view.emit(quota):
        return
    facts = {"Name": quota["Name"], "Description": quota["Description"]}
    say(pairs(facts | {"Limits": len(quota["Limits"])}))
    show_usage(client, quota)


def show_usage(client: Client, quota: Document) -> None:
    used = client.get(route("quota", "usage", quota["Name"]))["Used"]
    rows = [row for limit in quota["Limits"] for row in _rows(limit, used.get(limit["Hash"]))]
    if rows:
        titles = "".join(f"{title} Usage|" for title in _COMPUTE.values())
        section("Quota Limits", table(f"Region|Node Pool|{titles}Variables Usage", rows))


@api_command()
@click.argument("name")
@shows
def inspect(client: Client, name: str, view: View) -> None:
    quota = find(client, _QUOTA, name)
    if view.emit(quota):
        return
    usage = client.get(route("quota", "usage", quota["Name"]))
    usages = {each["Region"]: usage for each in usage["Used"].values()}
    print_json({"Spec": quota, "Usages": usages, "UsageLookupErrors": {}})


@api_command()
@click.argument("file")
@switch("json", "The file is JSON.", to="is_json")
def apply(client: Client, file: str, is_json: bool) -> None:
    """Create or update a quota, from a file, or - for standard input."""
    from steppe.cli.files.quota_file import read_quota

    quota = read_quota(file, is_json)
    for warning in client.put("/quota", quota)["Warnings"].splitlines():
        complain(f"Warning: {warning}")
    say(f'Successfully applied quota specification "{quota.get("Name")}"!')


@api_command()
@click.argument("name")
def delete(client: Client, name: str) -> None:
    client.delete(route("quota", name))
    say(f'Successfully deleted quota "{name}"!')


@command()
@click.argument("file", required=False)
@switch("json", "Write JSON.", to="as_json")
def init(file: str | None, as_json: bool) -> None:
    path = Path(file or ("spec.json" if as_json else "spec.hcl"))
    write_new(path, json.dumps(_EXAMPLE_JSON, indent=2) + "\n" if as_json else _EXAMPLE)
    say(f"Example quota specification written to {path}")


def _rows(limit: Document, usage: Document | None) -> Iterator[list[str]]:
    """The limit of another region has no usage here."""
    most, used = limit["RegionLimit"], usage["RegionLimit"] if usage else {}
    variables = _share(used.get("Storage", {}), most["Storage"], "VariablesMB")
    yield [limit["Region"], "*", *(_share(used, most, each) for each in _COMPUTE), variables]
    used_in = {each["NodePool"]: each for each in used.get("NodePools", ())}
    for pool in most["NodePools"]:
        shares = (_share(used_in.get(pool["NodePool"], {}), pool, each) for each in _COMPUTE)
        yield [limit["Region"], pool["NodePool"], *shares, "-"]


def _share(used: Document, most: Document, field: str) -> str:
    return f"{used.get(field, '-')} / {max(most[field], 0) if most[field] else 'inf'}"
