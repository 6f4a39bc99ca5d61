"""Functions on address ranges in CIDR notation."""

from ipaddress import IPv4Network, IPv6Network, ip_network

from steppe.hcl.errors import BadValue, quoted
from steppe.hcl.functions.function import Function
from steppe.hcl.limits import CALL_COST
from steppe.hcl.scope import Scope
from steppe.hcl.values import List, Value, as_integer, as_number, as_string

_Network = IPv4Network | IPv6Network


def _network(value: Value) -> _Network:
    text = as_string(value)
    error = BadValue(f'{quoted(text)} is not a range in CIDR notation, such as "10.0.0.0/16"')
    if not text.partition("/")[2].isdecimal() or "%" in text:
        raise error
    try:
        return ip_network(text, strict=False)
    except ValueError:
        raise error from None


def _cidrhost(network: _Network, number: Value) -> str:
    host = as_number(number)
    if not isinstance(host, int) or not -network.num_addresses <= host < network.num_addresses:
        raise BadValue(f"{network} has no host of that number")
    return str(network[host])


def _subnet_size(network: _Network, bits: int) -> int:
    spare = network.max_prefixlen - network.prefixlen
    if not 0 <= bits <= spare:
        raise BadValue(f"the prefix of {network} cannot be extended by {bits} bits")
    return 1 << (spare - bits)


def _subnet(network: _Network, bits: int, offset: int) -> str:
    if not 0 <= offset < network.num_addresses:
        raise BadValue(f"{network} has no room for that subnet")
    return f"{network[offset]}/{network.prefixlen + bits}"


def _cidrsubnet(network: _Network, bits: int, number: int) -> str:
    return _subnet(network, bits, number * _subnet_size(network, bits))


def _cidrsubnets(scope: Scope, network: _Network, *extensions: int) -> List:
    scope.budget.spend(CALL_COST * len(extensions))
    subnets = []
    offset = 0
    for bits in extensions:
        if bits < 1:
            raise BadValue("each subnet must extend the prefix by at least one bit")
        size = _subnet_size(network, bits)
        offset += -offset % size
        subnets.append(_subnet(network, bits, offset))
        offset += size
    return List(subnets)


FUNCTIONS = {
    "cidrhost": Function(_cidrhost, _network, as_number),
    "cidrnetmask": Function(lambda network: str(network.netmask), _network),
    "cidrsubnet": Function(_cidrsubnet, _network, as_integer, as_integer),
    "cidrsubnets": Function(_cidrsubnets, _network, rest=as_integer, scoped=True),
}
