"""`acl bootstrap` and the `acl token` commands."""

from collections.abc import Sequence
from datetime import UTC, datetime

from steppe.cli.files.sources import read_text
from steppe.cli.flags import api_command, argument, combine, option, output_flags, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.invocation import UsageError
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, echo, pairs, section, table
from steppe.cli.show.units import timestamp
from steppe.cli.values import duration

_grants = combine(
    option("name", "Say whose it is."),
    option("type", "client, or management for all rights.", to="kind", metavar="TYPE"),
    option("policy", "Give it this policy. Repeatable.", to="policies", multiple=True),
    option("role-id", "Give it this role. Repeatable.", to="role_ids", multiple=True),
    option("role-name", "Give it the role of this name.", to="role_names", multiple=True),
)


@api_command()
@argument("file", required=False)
@output_flags
def bootstrap(client: ApiClient, file: str | None, printer: Printer) -> None:
    """Make the first management token. Its secret may be a UUID from a file, or - for input."""
    secret = read_text(file).strip() if file else ""
    if file and not secret:
        raise UsageError("The file is empty: put a UUID in it, or leave it out.")
    show(printer, client.put("/acl/bootstrap", {"BootstrapSecret": secret}))


@api_command()
@_grants
@switch("global", "Mark it as valid in every region.", to="is_global")
@option("ttl", "Let it expire after this long.", type=duration)
@output_flags
def create(
    client: ApiClient, name: str | None, kind: str | None, policies: Sequence[str],
    role_ids: Sequence[str], role_names: Sequence[str], is_global: bool, ttl: int | None,
    printer: Printer,
) -> None:  # fmt: skip
    token = {
        "Name": name,
        "Type": kind or "client",
        "Policies": policies,
        "Roles": _links(role_ids, role_names),
        "Global": is_global,
        "ExpirationTTL": ttl,
    }
    show(printer, client.put("/acl/token", token))


@api_command()
@argument("accessor")
@_grants
@output_flags
def update(
    client: ApiClient, accessor: str, name: str | None, kind: str | None, policies: Sequence[str],
    role_ids: Sequence[str], role_names: Sequence[str], printer: Printer,
) -> None:  # fmt: skip
    """Change a token. Policies or roles that are named replace those that it had."""
    path = route("acl", "token", accessor)
    token = client.get(path)
    if kind == "management":
        token |= {"Policies": [], "Roles": []}
    given = {"Name": name, "Type": kind, "Policies": policies}
    changes = {**given, "Roles": _links(role_ids, role_names)}
    show(printer, client.put(path, token | {key: value for key, value in changes.items() if value}))


@api_command()
@argument("accessor")
@output_flags
def info(client: ApiClient, accessor: str, printer: Printer) -> None:
    show(printer, client.get(route("acl", "token", accessor)))


@api_command()
@output_flags
def show_self(client: ApiClient, printer: Printer) -> None:
    show(printer, client.get("/acl/token/self"))


@api_command()
@output_flags
def list_tokens(client: ApiClient, printer: Printer) -> None:
    tables.show_list(client, printer, "/acl/tokens", _layout, "No tokens found")


@api_command()
@argument("accessor")
def delete(client: ApiClient, accessor: str) -> None:
    client.delete(route("acl", "token", accessor))
    echo(f"Token {accessor} successfully deleted")


def show(printer: Printer, token: Document) -> None:
    if printer.emit(token):
        return
    is_client = token["Type"] == "client"
    details = {
        "Accessor ID": token["AccessorID"],
        "Secret ID": token["SecretID"],
        "Name": token["Name"],
        "Type": token["Type"],
        "Global": token["Global"],
        "Create Time": timestamp(token["CreateTime"]),
        "Expiry Time": timestamp(token.get("ExpirationTime")),
        "Create Index": token["CreateIndex"],
        "Modify Index": token["ModifyIndex"],
        "Policies": f"[{' '.join(token['Policies'] or ())}]" if is_client else "n/a",
    }
    echo(pairs(details))
    if token["Roles"]:
        section("Roles", table("ID|Name", [(each["ID"], each["Name"]) for each in token["Roles"]]))


def _links(ids: Sequence[str], names: Sequence[str]) -> list[Document]:
    return [*({"ID": each} for each in ids), *({"Name": each} for each in names)]


def _layout(tokens: Sequence[Document], _: bool) -> str:
    def has_expired(ends: str | None) -> bool:
        return ends is not None and datetime.fromisoformat(ends) <= datetime.now(UTC)

    return tables.columns(
        {
            "Name": each["Name"],
            "Type": each["Type"],
            "Global": each["Global"],
            "Accessor ID": each["AccessorID"],
            "Expired": has_expired(each["ExpirationTime"]),
        }
        for each in tokens
    )
