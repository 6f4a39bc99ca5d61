"""The `scaling policy` commands."""

import json
from collections.abc import Sequence

from steppe.cli.flags import api_command, argument, option, output_flags
from steppe.cli.http.client import ApiClient, Document
from steppe.cli.http.lookup import ResourceKind, find
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, echo, pairs, section, short_id

_POLICY = ResourceKind("scaling policy", "/scaling/policies", "/scaling/policy")


@api_command()
@option("job", "Only this job's.")
@option("type", "Only those of this type.")
@output_flags
def list_policies(client: ApiClient, job: str | None, type: str | None, printer: Printer) -> None:
    nothing = "No policies found"
    tables.show_list(client, printer, _POLICY.list_path, _table, nothing, job=job, type=type)


@api_command()
@argument("policy")
@output_flags
def info(client: ApiClient, policy: str, printer: Printer) -> None:
    found = find(client, _POLICY, policy)
    if not printer.emit(found):
        echo(pairs(_row(found, printer.verbose) | {"Min": found["Min"], "Max": found["Max"]}))
        section("Policy", json.dumps(found["Policy"], indent=2) if found["Policy"] else "<none>")


def _table(policies: Sequence[Document], verbose: bool) -> str:
    return tables.columns(_row(each, verbose) for each in policies)


def _row(policy: Document, verbose: bool) -> dict[str, object]:
    return {
        "ID": short_id(policy["ID"], verbose),
        "Enabled": policy["Enabled"],
        "Type": policy["Type"],
        "Target": ",".join(map(":".join, policy["Target"].items())),
    }
