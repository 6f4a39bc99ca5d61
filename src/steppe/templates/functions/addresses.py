"""`sockaddr`: the common part of go-sockaddr's language for choosing among a node's addresses."""

import ipaddress
import socket
from typing import NamedTuple

import gotpl
import psutil

from steppe.model.patterns import compile_pattern
from steppe.templates.values import FunctionError, Functions


class _Address(NamedTuple):
    name: str  # of its interface
    ip: ipaddress.IPv4Address | ipaddress.IPv6Address

    @property
    def is_forwardable(self) -> bool:
        return not (self.ip.is_loopback or self.ip.is_link_local)


def _all() -> list[_Address]:
    return [
        _Address(name, ipaddress.ip_address(entry.address.partition("%")[0]))
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    ]


def _usable() -> list[_Address]:
    """The forwardable addresses of the interfaces that are up, IPv4 first."""
    up = {name for name, stats in psutil.net_if_stats().items() if "up" in stats.flags.split(",")}
    found = (each for each in _all() if each.is_forwardable and each.name in up)
    return sorted(found, key=lambda each: each.ip.version)


def _private() -> list[_Address]:
    return [each for each in _usable() if not each.ip.is_global]


def _public() -> list[_Address]:
    return [each for each in _usable() if each.ip.is_global]


def _is_selected(selector: str, wanted: str, address: _Address) -> bool:
    choices = wanted.split("|")
    match selector:
        case "name" | "address":
            return bool(compile_pattern(wanted).search(_attribute(selector, [address])))
        case "network":
            return any(address.ip in ipaddress.ip_network(each, strict=False) for each in choices)
        case "type":
            return any(each.lower() in ("ip", f"ipv{address.ip.version}") for each in choices)
    raise FunctionError("include and exclude can select by name, address, network or type")


def _include(selector: str, wanted: str, addresses: list[_Address]) -> list[_Address]:
    return [each for each in addresses if _is_selected(selector, wanted, each)]


def _exclude(selector: str, unwanted: str, addresses: list[_Address]) -> list[_Address]:
    return [each for each in addresses if not _is_selected(selector, unwanted, each)]


def _join(attribute: str, separator: str, addresses: list[_Address]) -> str:
    if attribute not in ("name", "address"):
        raise FunctionError('attr and join can give "name" or "address"')
    return separator.join(each.name if attribute == "name" else str(each.ip) for each in addresses)


def _attribute(attribute: str, addresses: list[_Address]) -> str:
    return _join(attribute, "", addresses[:1])


_LANGUAGE: Functions = {
    "GetAllInterfaces": _all,
    "GetInterfaceIP": lambda name: _attribute("address", _include("name", name, _usable())),
    "GetPrivateInterfaces": _private,
    "GetPrivateIP": lambda: _attribute("address", _private()),
    "GetPublicInterfaces": _public,
    "GetPublicIP": lambda: _attribute("address", _public()),
    "attr": _attribute,
    "exclude": _exclude,
    "include": _include,
    "join": _join,
    "limit": lambda count, addresses: addresses[:count],
}


def _sockaddr(expression: str) -> str:
    sandbox = gotpl.SandboxPolicy(allow_functions=_LANGUAGE)
    try:
        return gotpl.Template(
            "{{" + expression + "}}", functions=_LANGUAGE, sandbox=sandbox
        ).render()
    except gotpl.TemplateError as error:
        cause = error.__cause__
        known = f"the expression is not valid: it may use {', '.join(_LANGUAGE)}"
        raise FunctionError(str(cause) if isinstance(cause, FunctionError) else known) from None


FUNCTIONS: Functions = {"sockaddr": _sockaddr}
