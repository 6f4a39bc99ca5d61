"""Whether a node has the host volumes that a group asks for."""

import re
from collections.abc import Iterable

from steppe.model.job import TaskGroup
from steppe.model.node import Node
from steppe.model.volume import VolumeRequest
from steppe.scheduler.constraints import reader

MISSING_VOLUMES = "missing compatible host volumes"

_REFERENCE = re.compile(r"\$\{[\w.-]+\}")


def is_per_alloc(group: TaskGroup) -> bool:
    return any(request.per_alloc for request in group.volumes.values())


def has_volumes(node: Node, requests: Iterable[VolumeRequest], index: int | None) -> bool:
    """Whether the node has the volumes. Without an `index`, `per_alloc` ones are not checked."""
    for request in requests:
        name = _interpolated(request.source, node)
        if request.per_alloc:
            if index is None:
                continue
            name += f"[{index}]"
        volume = node.host_volumes.get(name)
        if not volume or (volume.read_only and not request.read_only):
            return False
    return True


def _interpolated(source: str, node: Node) -> str:
    def value_of(reference: re.Match[str]) -> str:
        value = reader(reference[0])(node)
        return reference[0] if value is None else value

    return _REFERENCE.sub(value_of, source)
