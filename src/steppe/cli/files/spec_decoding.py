"""Reads a namespace, node pool or quota file, in JSON or with the job file's HCL decoder."""

import json
from collections.abc import Callable
from typing import Any

from steppe.cli.files.sources import display_name, read_text
from steppe.cli.http.client import Document
from steppe.hcl import Block, Body, HclError, Scope, Value, parse, to_plain
from steppe.jobspec.decode import decode_block
from steppe.jobspec.schema.shapes import Argument, Member, Nested, Shape
from steppe.model.errors import Invalid
from steppe.model.record import wire_name


def settings(
    *names: str, read: Callable[[Value], object] = to_plain, **keys: str
) -> dict[str, Member]:
    """Arguments for a `Shape`. `keys` gives the JSON key of those that `wire_name` cannot derive.

    Their types are not checked here: the server does that.
    """
    keys = {name: wire_name(name) for name in names} | keys
    return {name: Argument(key, read) for name, key in keys.items()}


def read_source(path: str, is_json: bool) -> Body | Document:
    """A JSON file's object, or an HCL file's body for `decode_spec`."""
    text = read_text(path)
    if not (is_json or text.lstrip().startswith("{")):
        return parse(text, display_name(path))
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{display_name(path)} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise Invalid(f"{display_name(path)} must hold a JSON object")
    return document


def decode_spec(body: Body, shape: Shape) -> Document:
    """The API's JSON for a file. What the file does not set is left out."""
    _check_names(body, shape)
    root = Block(body.span, "file", (), body)
    document: Document = _without_nulls(decode_block(root, shape, Scope()))
    return document


def _check_names(body: Body, shape: Shape) -> None:
    """Reject unknown and repeated names, and `dynamic`, which only a job file may use."""
    members = shape.members
    arguments = [name for name, each in members.items() if not isinstance(each, Nested)]
    blocks = [name for name, each in members.items() if not isinstance(each, Argument)]
    for name, attribute in body.attributes.items():
        if name not in arguments:
            cause = f'unknown setting "{name}"'
            raise HclError(attribute.span, cause, misspelt=name, known=arguments)
    seen = set(body.attributes)
    for block in body.blocks:
        if (name := block.type) not in blocks:
            raise HclError(block.span, f'unknown block "{name}"', misspelt=name, known=blocks)
        nested = member if isinstance(member := members[name], Nested) else None
        if name in seen and not (nested and nested.repeats):
            raise HclError(block.span, f'"{name}" is given twice')
        seen.add(name)
        has_label = bool(nested and nested.shape.label)
        if len(block.labels) != has_label:
            raise HclError(block.span, f'"{name}" takes {"one" if has_label else "no"} name')
        if nested:
            _check_names(block.body, nested.shape)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
