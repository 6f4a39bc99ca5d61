"""A quota's specification, as the API's JSON."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from steppe.cli.files.specfile import read_source, value_of
from steppe.cli.http.client import Document
from steppe.hcl import HclError
from steppe.hcl.ast import Attribute, Block, Body

_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,12})?) ?(?:([KMGTP])(i?))?B", re.IGNORECASE)


class _Shape(NamedTuple):
    field: str
    settings: Mapping[str, str]
    blocks: Mapping[str, "_Shape"] = {}
    repeats: bool = False
    label: str = ""  # the field that takes it


_COMPUTE = {"cpu": "CPU", "cores": "Cores", "memory": "MemoryMB", "memory_max": "MemoryMaxMB"}
_STORAGE = {"variables": "VariablesMB", "host_volumes": "HostVolumesMB"}
_REGION_LIMIT = _Shape(
    "RegionLimit",
    _COMPUTE,
    {
        "device": _Shape("Devices", {"count": "Count"}, repeats=True, label="Name"),
        "storage": _Shape("Storage", _STORAGE),
        "node_pool": _Shape("NodePools", _COMPUTE, repeats=True, label="NodePool"),
    },
)
_LIMIT = _Shape(
    "Limits",
    {"region": "Region", "variables_limit": "VariablesLimit"},
    {"region_limit": _REGION_LIMIT},
    repeats=True,
)
_QUOTA = _Shape("", {"name": "Name", "description": "Description"}, {"limit": _LIMIT})


def read_quota(path: str, is_json: bool) -> Document:
    source = read_source(path, is_json)
    return _decode(source, _QUOTA) if isinstance(source, Body) else source


def _decode(body: Body, shape: _Shape) -> Document:
    document: Document = {}
    for name, attribute in body.attributes.items():
        if name not in shape.settings:
            message = f'unknown setting "{name}"'
            raise HclError(attribute.span, message, misspelt=name, known=shape.settings)
        read = _mebibytes if name in _STORAGE else value_of
        document[shape.settings[name]] = read(attribute)
    for block in body.blocks:
        if not (inner := shape.blocks.get(name := block.type)):
            message = f'unknown block "{name}"'
            raise HclError(block.span, message, misspelt=name, known=shape.blocks)
        if inner.repeats:
            document.setdefault(inner.field, []).append(_block(block, inner))
        elif inner.field in document:
            raise HclError(block.span, f'"{name}" is given twice')
        else:
            document[inner.field] = _block(block, inner)
    return document


def _block(block: Block, shape: _Shape) -> Document:
    if len(block.labels) != bool(shape.label):
        raise HclError(block.span, f'"{block.type}" takes {"one" if shape.label else "no"} name')
    return dict(zip([shape.label], block.labels, strict=False)) | _decode(block.body, shape)


def _mebibytes(attribute: Attribute) -> object:
    """Rounded up, since zero would be no limit."""
    if not isinstance(value := value_of(attribute), str):
        return value
    if not (match := _SIZE.fullmatch(value.strip())):
        raise HclError(attribute.span, f'"{value}" is not a size such as "10 GiB"')
    number, prefix, binary = match.groups("")
    unit = (1024 if binary else 1000) ** " KMGTP".index(prefix.upper() or " ")
    return int(-(-float(number) * unit // 2**20))
