"""Auth methods and binding rules."""

import json
from collections.abc import Sequence

import click

from steppe.cli.files.sources import read_text
from steppe.cli.flags import DURATION, api_command, bundle, option, shows, switch
from steppe.cli.http.client import Client, Document, route
from steppe.cli.show import tables
from steppe.cli.show.output import View, cell, pairs, say, section
from steppe.cli.show.units import timestamp
from steppe.model.errors import Invalid


def _given(**flags: object) -> Document:
    from steppe.model.record import wire_name

    return {wire_name(name): value for name, value in flags.items() if value is not None}


def _method(type: str | None, config: str | None, **flags: object) -> Document:
    settings = None if config is None else _read_config(config)
    return _given(type=type and type.upper(), config=settings, **flags)


_method_fields = bundle(
    "fields",
    _method,
    option("type", "JWT or OIDC."),
    option("max-token-ttl", "How long its tokens live.", type=DURATION),
    option("token-locality", "local or global."),
    option("token-name-format", "How its tokens are named, such as ${value.email}."),
    switch("default", "Use it when a login names no method.", default=None),
    option("config", "Its settings as JSON, @FILE, or - for standard input.", metavar="JSON"),
)
_rule_fields = bundle(
    "fields",
    _given,
    option("description", "Say what it is for."),
    option("auth-method", "The method whose logins it judges."),
    option("selector", "Which logins it applies to.", metavar="EXPRESSION"),
    option("bind-type", "role, policy or management."),
    option("bind-name", "The role or policy, such as team-${value.team}."),
)


@api_command()
@option("name", "The method's name.", required=True)
@_method_fields
@shows
def create(client: Client, name: str, fields: Document, view: View) -> None:
    _show_method(view, client.put("/acl/auth-method", {"Name": name, **fields}))


@api_command()
@click.argument("name")
@_method_fields
@shows
def update(client: Client, name: str, fields: Document, view: View) -> None:
    path = route("acl", "auth-method", name)
    _show_method(view, client.put(path, client.get(path) | fields))


@api_command()
@click.argument("name")
@shows
def info(client: Client, name: str, view: View) -> None:
    _show_method(view, client.get(route("acl", "auth-method", name)))


@api_command()
@shows
def list_methods(client: Client, view: View) -> None:
    def layout(methods: Sequence[Document], _: bool) -> str:
        return tables.columns({key: m[key] for key in ("Name", "Type", "Default")} for m in methods)

    tables.show_list(client, view, "/acl/auth-methods", layout, "No ACL auth methods found")


@api_command()
@click.argument("name")
def delete(client: Client, name: str) -> None:
    client.delete(route("acl", "auth-method", name))
    say(f"ACL auth method {name} successfully deleted")


@api_command()
@_rule_fields
@shows
def create_rule(client: Client, fields: Document, view: View) -> None:
    _show_rule(view, client.put("/acl/binding-rule", fields))


@api_command()
@click.argument("rule_id")
@_rule_fields
@switch("no-merge", "Drop the description and the selector unless the flags give them.")
@shows
def update_rule(client: Client, rule_id: str, fields: Document, no_merge: bool, view: View) -> None:
    path = route("acl", "binding-rule", rule_id)
    rule = {} if no_merge else client.get(path) | {"BindName": ""}  # kept where its type has one
    _show_rule(view, client.put(path, rule | fields))


@api_command()
@click.argument("rule_id")
@shows
def rule_info(client: Client, rule_id: str, view: View) -> None:
    _show_rule(view, client.get(route("acl", "binding-rule", rule_id)))


@api_command()
@shows
def list_rules(client: Client, view: View) -> None:
    def layout(rules: Sequence[Document], _: bool) -> str:
        return tables.columns(map(_rule_facts, rules))

    tables.show_list(client, view, "/acl/binding-rules", layout, "No ACL binding rules found")


@api_command()
@click.argument("rule_id")
def delete_rule(client: Client, rule_id: str) -> None:
    client.delete(route("acl", "binding-rule", rule_id))
    say(f"ACL binding rule {rule_id} successfully deleted")


def _read_config(source: str) -> Document:
    from steppe.jobspec import wire
    from steppe.model.login import AuthConfig

    is_file = source == "-" or source.startswith("@")
    try:
        document = json.loads(read_text(source.removeprefix("@")) if is_file else source)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"-config is not valid JSON: {error}") from None
    cleaner = wire.Cleaner()
    config = cleaner.clean(document, AuthConfig)
    if cleaner.unknown:  # a misspelt BoundAudiences would let in every audience
        raise Invalid(f"-config has unknown settings: {', '.join(cleaner.unknown)}")
    return config


def _show_method(view: View, method: Document) -> None:
    if view.emit(method):
        return
    facts = {
        "Name": method["Name"],
        "Type": method["Type"],
        "Locality": method["TokenLocality"],
        "Max Token TTL": method["MaxTokenTTL"],
        "Token Name Format": method["TokenNameFormat"],
        "Default": method["Default"],
        "Create Index": method["CreateIndex"],
        "Modify Index": method["ModifyIndex"],
    }
    say(pairs(facts))
    config = {key: _spelt(value) for key, value in method["Config"].items() if value}
    section("Auth Method Config", pairs(config))


def _spelt(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {name}" for key, name in value.items())
    return ",".join(value) if isinstance(value, list) else cell(value)


def _rule_facts(rule: Document) -> Document:
    return {"ID": rule["ID"], "Description": rule["Description"], "Auth Method": rule["AuthMethod"]}


def _show_rule(view: View, rule: Document) -> None:
    if view.emit(rule):
        return
    facts = {
        "Selector": rule["Selector"],
        "Bind Type": rule["BindType"],
        "Bind Name": rule["BindName"],
        "Create Time": timestamp(rule["CreateTime"]),
        "Modify Time": timestamp(rule["ModifyTime"]),
        "Create Index": rule["CreateIndex"],
        "Modify Index": rule["ModifyIndex"],
    }
    say(pairs(_rule_facts(rule) | facts))
