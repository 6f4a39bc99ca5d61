"""A quota's specification, as the API's JSON."""

from steppe.cli.files.shapes import Shape, decode, value_of
from steppe.cli.files.specfile import read_source
from steppe.cli.http.client import Document
from steppe.hcl import Attribute, Body, HclError
from steppe.model.sizes import byte_count


def _mebibytes(attribute: Attribute) -> object:
    """Rounded up, since zero would be no limit."""
    if not isinstance(value := value_of(attribute), str):
        return value
    if value.strip().isdecimal():  # a number of mebibytes, or of bytes?
        raise HclError(attribute.span, f'"{value}" is not a size such as "10 GiB"')
    try:
        return -(-byte_count(value) // 2**20)
    except ValueError as error:
        raise HclError(attribute.span, str(error)) from None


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
