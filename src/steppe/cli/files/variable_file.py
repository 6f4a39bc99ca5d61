"""Reads a variable's specification file, in HCL or JSON, and writes a variable as HCL."""

import json
from pathlib import PurePath

from steppe.cli.files.literals import hcl_literal
from steppe.cli.files.sources import display_name, read_text
from steppe.cli.http.client import Document
from steppe.hcl import (
    ANY,
    STRING,
    Attribute,
    Body,
    HclError,
    MapType,
    Scope,
    Type,
    convert,
    evaluate,
    parse,
    to_plain,
)
from steppe.jobspec import wire
from steppe.model.errors import Invalid
from steppe.model.record import wire_name
from steppe.model.variable import Variable

_METADATA = ("namespace", "path", "create_index", "modify_index", "create_time", "modify_time")
_SETTINGS = (*_METADATA, "items")


def read_variable(path: str, syntax: str | None) -> Document:
    """`syntax` is "hcl" or "json". Without it, a name that ends in .hcl is HCL."""
    text, name = read_text(path), display_name(path)
    is_hcl = syntax == "hcl" if syntax else PurePath(path).suffix == ".hcl"
    document = _from_hcl(parse(text, name)) if is_hcl else _from_json(text, name)
    cleaner = wire.JsonCleaner()
    try:
        variable = cleaner.clean(document, Variable)
    except Invalid as error:
        raise Invalid(f"{name}: {error}") from None
    if cleaner.unknown:
        raise Invalid(f'{name}: unknown field "{cleaner.unknown[0]}". Items go under "Items".')
    return variable


def as_hcl(variable: Document) -> str:
    """Format a variable as HCL that `read_variable` can read back, whatever its keys are."""
    lines = [f"{name:12} = {hcl_literal(variable[wire_name(name)])}" for name in _METADATA]
    items = [
        f"  {hcl_literal(key)} = {hcl_literal(value)}" for key, value in variable["Items"].items()
    ]
    return "\n".join([*lines, "", "items = {", *items, "}"])


def _from_json(text: str, name: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{name} is not valid JSON: {error}. For HCL, add -in=hcl.") from None


def _from_hcl(body: Body) -> Document:
    document: Document = {}
    for name, attribute in body.attributes.items():
        if name not in _SETTINGS:
            cause = f'unknown setting "{name}"'
            raise HclError(attribute.span, cause, misspelt=name, known=_SETTINGS)
        document[wire_name(name)] = _value(attribute, MapType(STRING) if name == "items" else ANY)
    for block in body.blocks:
        if block.type != "items" or block.labels or block.body.blocks or "Items" in document:
            raise HclError(block.span, 'the only block here is one "items" of keys and values')
        document["Items"] = {k: _value(v, STRING) for k, v in block.body.attributes.items()}
    return document


def _value(attribute: Attribute, kind: Type) -> object:
    return to_plain(convert(evaluate(attribute.expression, Scope({})), kind, attribute.span))
