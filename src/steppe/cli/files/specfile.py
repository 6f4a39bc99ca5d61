"""The small files that describe a namespace or a node pool, as the API's JSON."""

import json
from collections.abc import Mapping
from typing import TypeAlias

from steppe.cli.files.sources import display_name, read_text
from steppe.cli.http.client import Document
from steppe.hcl import HclError, evaluate, parse, to_plain
from steppe.hcl.ast import Attribute, Body
from steppe.hcl.scope import Scope
from steppe.model.errors import Invalid
from steppe.model.record import wire_name

# Each name that a block allows: a nested block's own names, or None for a value.
Schema: TypeAlias = Mapping[str, "Schema | None"]

_CAPABILITIES = ["enabled_task_drivers", "disabled_task_drivers"]
_CAPABILITIES += ["enabled_network_modes", "disabled_network_modes"]
_NAMESPACE: Schema = {
    **dict.fromkeys(["name", "description", "quota", "meta"]),
    "capabilities": dict.fromkeys(_CAPABILITIES),
}
_NODE_POOL: Schema = {
    **dict.fromkeys(["description", "meta"]),
    "scheduler_config": dict.fromkeys(["scheduler_algorithm", "memory_oversubscription_enabled"]),
}
_RENAMED = {"scheduler_config": "SchedulerConfiguration"}


def read_namespace(path: str, is_json: bool) -> Document:
    source = read_source(path, is_json)
    return _decode(source, _NAMESPACE) if isinstance(source, Body) else source


def read_node_pool(path: str, is_json: bool) -> Document:
    source = read_source(path, is_json)
    if not isinstance(source, Body):
        return source
    if source.attributes or [(b.type, len(b.labels)) for b in source.blocks] != [("node_pool", 1)]:
        raise Invalid(f'{display_name(path)} must hold one block: node_pool "NAME" {{ ... }}')
    [block] = source.blocks
    return {"Name": block.labels[0], **_decode(block.body, _NODE_POOL)}


def read_source(path: str, is_json: bool) -> Body | Document:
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


def _decode(body: Body, schema: Schema) -> Document:
    document = {}
    for name, attribute in body.attributes.items():
        if name not in schema or schema[name]:
            known = [each for each in schema if not schema[each]]
            raise HclError(attribute.span, f'unknown setting "{name}"', misspelt=name, known=known)
        document[wire_name(name)] = value_of(attribute)
    for block in body.blocks:
        name, field = block.type, _RENAMED.get(block.type) or wire_name(block.type)
        if field in document:
            raise HclError(block.span, f'"{name}" is given twice')
        if name == "meta" and name in schema:
            document[field] = _free_form(block.body)
        elif inner := schema.get(name):
            document[field] = _decode(block.body, inner)
        else:
            raise HclError(block.span, f'unknown block "{name}"', misspelt=name, known=schema)
    if isinstance(meta := document.get("Meta"), dict):
        document["Meta"] = {k: v if isinstance(v, str) else json.dumps(v) for k, v in meta.items()}
    return document


def _free_form(body: Body) -> Document:
    if body.blocks:
        raise HclError(body.blocks[0].span, "only settings go here, and no blocks")
    return {name: value_of(attribute) for name, attribute in body.attributes.items()}


def value_of(attribute: Attribute) -> object:
    return to_plain(evaluate(attribute.expression, Scope({})))
