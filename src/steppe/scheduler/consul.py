"""The implicit constraints of a group that uses Consul. They are never stored in the job."""

from collections.abc import Iterable

from steppe.model.consul import CONSUL_VERSION, consul_blocks, consul_services
from steppe.model.job import TaskGroup
from steppe.model.placement import Constraint
from steppe.model.proxies import proxy_kind

_RECENT_CONSUL = Constraint(
    l_target=f"${{attr.{CONSUL_VERSION}}}", operand="semver", r_target=">= 1.8.0"
)
_XDS_PORT = Constraint(l_target="${attr.consul.grpc}", operand=">", r_target="0")


def consul_constraints(group: TaskGroup, written: Iterable[Constraint]) -> list[Constraint]:
    """The implicit constraints, less any on an attribute that the job constrains itself."""
    blocks = consul_blocks(group)
    implied = [_RECENT_CONSUL] if blocks or any(consul_services(group)) else []
    implied += [_XDS_PORT] if any(map(proxy_kind, consul_services(group))) else []
    implied += [
        Constraint(l_target="${attr.consul.partition}", operand="=", r_target=block.partition)
        for block in blocks
        if block.partition
    ]
    taken = {each.l_target for each in written}
    return [each for each in implied if each.l_target not in taken]
