"""Reads the specification file of a quota into the API's JSON."""

from steppe.cli.files.spec_decoding import decode_spec, read_source, settings
from steppe.cli.http.client import Document
from steppe.hcl import Body, Value, to_plain
from steppe.hcl.errors import BadValue
from steppe.jobspec.schema.shapes import Shape, many, one
from steppe.model.sizes import byte_count


def _mebibytes(value: Value) -> object:
    """A size in MiB. It is rounded up, since zero would mean no limit."""
    if not isinstance(value, str):
        return to_plain(value)
    if value.strip().isdecimal():  # ambiguous: mebibytes or bytes
        raise BadValue(f'"{value}" is not a size such as "10 GiB"')
    try:
        return -(-byte_count(value) // 2**20)
    except ValueError as error:
        raise BadValue(str(error)) from None


_COMPUTE = settings(cpu="CPU", cores="Cores", memory="MemoryMB", memory_max="MemoryMaxMB")
_STORAGE = settings(variables="VariablesMB", host_volumes="HostVolumesMB", read=_mebibytes)
_REGION_LIMIT = Shape(
    {
        **_COMPUTE,
        "device": many("Devices", Shape(settings("count"), label="Name")),
        "storage": one("Storage", Shape(_STORAGE)),
        "node_pool": many("NodePools", Shape(_COMPUTE, label="NodePool")),
    }
)
_LIMIT = Shape(
    settings("region", "variables_limit") | {"region_limit": one("RegionLimit", _REGION_LIMIT)}
)
_QUOTA = Shape(settings("name", "description") | {"limit": many("Limits", _LIMIT)})


def read_quota(path: str, is_json: bool) -> Document:
    source = read_source(path, is_json)
    return decode_spec(source, _QUOTA) if isinstance(source, Body) else source
