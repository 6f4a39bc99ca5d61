"""A quota's specification, as the API's JSON."""

import re

from steppe.cli.files.shapes import Shape, decode, value_of
from steppe.cli.files.specfile import read_source
from steppe.cli.http.client import Document
from steppe.hcl import Attribute, Body, HclError

_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,12})?) ?(?:([KMGTP])(i?))?B", re.IGNORECASE)


def _mebibytes(attribute: Attribute) -> object:
    """Rounded up, since zero would be no limit."""
    if not isinstance(value := value_of(attribute), str):
        return value
    if not (match := _SIZE.fullmatch(value.strip())):
        raise HclError(attribute.span, f'"{value}" is not a size such as "10 GiB"')
    number, prefix, binary = match.groups("")
    unit = (1024 if binary else 1000) ** " KMGTP".index(prefix.upper() or " ")
    return int(-(-float(number) * unit // 2**20))


_COMPUTE = {"cpu": "CPU", "cores": "Cores", "memory": "MemoryMB", "memory_max": "MemoryMaxMB"}
_STORAGE = {"variables": "VariablesMB", "host_volumes": "HostVolumesMB"}
_REGION_LIMIT = Shape(
    "RegionLimit",
    _COMPUTE,
    {
        "device": Shape("Devices", {"count": "Count"}, repeats=True, label="Name"),
        "storage": Shape("Storage", _STORAGE, read=_mebibytes),
        "node_pool": Shape("NodePools", _COMPUTE, repeats=True, label="NodePool"),
    },
)
_LIMIT = Shape(
    "Limits",
    {"region": "Region", "variables_limit": "VariablesLimit"},
    {"region_limit": _REGION_LIMIT},
    repeats=True,
)
_QUOTA = Shape("", {"name": "Name", "description": "Description"}, {"limit": _LIMIT})


def read_quota(path: str, is_json: bool) -> Document:
    source = read_source(path, is_json)
    return decode(source, _QUOTA) if isinstance(source, Body) else source
