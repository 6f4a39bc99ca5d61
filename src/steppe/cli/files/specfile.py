"""The small files that describe a namespace or a node pool, as the API's JSON."""

import json

from steppe.cli.files.shapes import Shape, decode
from steppe.cli.files.sources import display_name, read_text
from steppe.cli.http.client import Document
from steppe.hcl import parse
from steppe.hcl.ast import Body
from steppe.model.errors import Invalid
from steppe.model.record import wire_name


def _fields(*names: str) -> dict[str, str]:
    return {name: wire_name(name) for name in names}


_META = Shape("Meta", None)
_CAPABILITIES = Shape(
    "Capabilities",
    _fields(
        "enabled_task_drivers",
        "disabled_task_drivers",
        "enabled_network_modes",
        "disabled_network_modes",
    ),
)
_SCHEDULER = Shape(
    "SchedulerConfiguration", _fields("scheduler_algorithm", "memory_oversubscription_enabled")
)
_NAMESPACE = Shape(
    "",
    _fields("name", "description", "quota", "meta"),
    {"meta": _META, "capabilities": _CAPABILITIES},
)
_NODE_POOL = Shape(
    "", _fields("description", "meta"), {"meta": _META, "scheduler_config": _SCHEDULER}
)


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


def _decode(body: Body, shape: Shape) -> Document:
    document = decode(body, shape)
    if isinstance(meta := document.get("Meta"), dict):
        document["Meta"] = {k: v if isinstance(v, str) else json.dumps(v) for k, v in meta.items()}
    return document
