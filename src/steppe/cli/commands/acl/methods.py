"""The `acl auth-method` and `acl binding-rule` commands."""

import json
from collections.abc import Sequence

from steppe.cli.files.sources import read_text
from steppe.cli.flags import api_command, argument, flag_group, option, output_flags, switch
from steppe.cli.http.client import ApiClient, Document, route
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, cell, echo, pairs, section
from steppe.cli.show.units import timestamp
from steppe.cli.values import duration
from steppe.model.errors import Invalid


def _set_fields(**flags: object) -> Document:
    from steppe.model.record import wire_name

    return {wire_name(name): value for name, value in flags.items() if value is not None}


def _method(type: str | None, config: str | None, **flags: object) -> Document:
    settings = None if config is None else _read_config(config)
    return _set_fields(type=type and type.upper(), config=settings, **flags)


_method_fields = flag_group(
    "fields",
    _method,
    option("type", "JWT or OIDC."),
    option("max-token-ttl", "How long its tokens live.", type=duration),
    option("token-locality", "local or global."),
    option("token-name-format", "How its tokens are named, such as ${value.email}."),
    switch("default", "Use it when a login names no method.", default=None),
    option("config", "Its settings as JSON, @FILE, or - for standard input.", metavar="JSON"),
)
_rule_fields = flag_group(
    "fields",
    _set_fields,
    option("description", "Say what it is for."),
    option("auth-method", "The method whose logins it judges."),
    option("selector", "Which logins it applies to.", metavar="EXPRESSION"),
    option("bind-type", "role, policy or management."),
    option("bind-name", "The role or policy, such as team-${value.team}."),
)


@api_command()
@option("name", "The method's name.", required=True)
@_method_fields
@output_flags
def create(client: ApiClient, name: str, fields: Document, printer: Printer) -> None:
    _show_method(printer, client.put("/acl/auth-method", {"Name": name, **fields}))


@api_command()
@argument("name")
@_method_fields
@output_flags
def update(client: ApiClient, name: str, fields: Document, printer: Printer) -> None:
    path = route("acl", "auth-method", name)
    _show_method(printer, client.put(path, client.get(path) | fields))


@api_command()
@argument("name")
@output_flags
def info(client: ApiClient, name: str, printer: Printer) -> None:
    _show_method(printer, client.get(route("acl", "auth-method", name)))


@api_command()
@output_flags
def list_methods(client: ApiClient, printer: Printer) -> None:
    def layout(methods: Sequence[Document], _: bool) -> str:
        return tables.columns({key: m[key] for key in ("Name", "Type", "Default")} for m in methods)

    tables.show_list(client, printer, "/acl/auth-methods", layout, "No ACL auth methods found")


@api_command()
@argument("name")
def delete(client: ApiClient, name: str) -> None:
    client.delete(route("acl", "auth-method", name))
    echo(f"ACL auth method {name} successfully deleted")


@api_command()
@_rule_fields
@output_flags
def create_rule(client: ApiClient, fields: Document, printer: Printer) -> None:
    _show_rule(printer, client.put("/acl/binding-rule", fields))


@api_command()
@argument("rule_id")
@_rule_fields
@switch("no-merge", "Drop the description and the selector unless the flags give them.")
@output_flags
def update_rule(
    client: ApiClient, rule_id: str, fields: Document, no_merge: bool, printer: Printer
) -> None:
    path = route("acl", "binding-rule", rule_id)
    # Given an empty BindName, the server keeps the stored one if the bind type needs a name.
    rule = {} if no_merge else client.get(path) | {"BindName": ""}
    _show_rule(printer, client.put(path, rule | fields))


@api_command()
@argument("rule_id")
@output_flags
def rule_info(client: ApiClient, rule_id: str, printer: Printer) -> None:
    _show_rule(printer, client.get(route("acl", "binding-rule", rule_id)))


@api_command()
@output_flags
def list_rules(client: ApiClient, printer: Printer) -> None:
    def layout(rules: Sequence[Document], _: bool) -> str:
        return tables.columns(map(_rule_details, rules))

    tables.show_list(client, printer, "/acl/binding-rules", layout, "No ACL binding rules found")


@api_command()
@argument("rule_id")
def delete_rule(client: ApiClient, rule_id: str) -> None:
    client.delete(route("acl", "binding-rule", rule_id))
    echo(f"ACL binding rule {rule_id} successfully deleted")


def _read_config(source: str) -> Document:
    from steppe.jobspec import wire
    from steppe.model.login import AuthConfig

    is_file = source == "-" or source.startswith("@")
    try:
        document = json.loads(read_text(source.removeprefix("@")) if is_file else source)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"-config is not valid JSON: {error}") from None
    cleaner = wire.JsonCleaner()
    config = cleaner.clean(document, AuthConfig)
    if cleaner.unknown:  # a misspelt BoundIssuer would let in every issuer
        raise Invalid(f"-config has unknown settings: {', '.join(cleaner.unknown)}")
    return config


def _show_method(printer: Printer, method: Document) -> None:
    if printer.emit(method):
        return
    details = {
        "Name": method["Name"],
        "Type": method["Type"],
        "Locality": method["TokenLocality"],
        "Max Token TTL": method["MaxTokenTTL"],
        "Token Name Format": method["TokenNameFormat"],
        "Default": method["Default"],
        "Create Index": method["CreateIndex"],
        "Modify Index": method["ModifyIndex"],
    }
    echo(pairs(details))
    config = {key: _format_setting(value) for key, value in method["Config"].items() if value}
    section("Auth Method Config", pairs(config))


def _format_setting(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {name}" for key, name in value.items())
    return ",".join(value) if isinstance(value, list) else cell(value)


def _rule_details(rule: Document) -> Document:
    return {"ID": rule["ID"], "Description": rule["Description"], "Auth Method": rule["AuthMethod"]}


def _show_rule(printer: Printer, rule: Document) -> None:
    if printer.emit(rule):
        return
    details = {
        "Selector": rule["Selector"],
        "Bind Type": rule["BindType"],
        "Bind Name": rule["BindName"],
        "Create Time": timestamp(rule["CreateTime"]),
        "Modify Time": timestamp(rule["ModifyTime"]),
        "Create Index": rule["CreateIndex"],
        "Modify Index": rule["ModifyIndex"],
    }
    echo(pairs(_rule_details(rule) | details))
