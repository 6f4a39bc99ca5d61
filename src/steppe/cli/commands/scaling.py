"""The scaling policies of jobs."""

import json
from collections.abc import Sequence

import click

from steppe.cli.flags import api_command, option, shows
from steppe.cli.http.client import Client, Document
from steppe.cli.http.lookup import Kind, find
from steppe.cli.show import tables
from steppe.cli.show.output import View, pairs, say, section, short

_POLICY = Kind("scaling policy", "/scaling/policies", "/scaling/policy")


@api_command()
@option("job", "Only this job's.")
@option("type", "Only those of this type.")
@shows
def list_policies(client: Client, job: str | None, type: str | None, view: View) -> None:
    nothing = "No policies found"
    tables.show_list(client, view, _POLICY.listed_at, _table, nothing, job=job, type=type)


@api_command()
@click.argument("policy")
@shows
def info(client: Client, policy: str, view: View) -> None:
    found = find(client, _POLICY, policy)
    if not view.emit(found):
        say(pairs(_row(found, view.verbose) | {"Min": found["Min"], "Max": found["Max"]}))
        section("Policy", json.dumps(found["Policy"], indent=2) if found["Policy"] else "<none>")


def _table(policies: Sequence[Document], verbose: bool) -> str:
    return tables.columns(_row(each, verbose) for each in policies)


def _row(policy: Document, verbose: bool) -> dict[str, object]:
    return {
        "ID": short(policy["ID"], verbose),
        "Enabled": policy["Enabled"],
        "Type": policy["Type"],
        "Target": ",".join(map(":".join, policy["Target"].items())),
    }
