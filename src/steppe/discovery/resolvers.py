"""The name servers that a task would use without Steppe."""

import contextlib
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path

from msgspec.structs import replace

from steppe.model.resources import DNSConfig

HOST_FILE = Path("/etc/resolv.conf")
# The servers behind systemd-resolved's stub.
SYSTEMD_FILE = Path("/run/systemd/resolve/resolv.conf")


class Resolvers:
    """Reads the host's resolv.conf on every call, since DHCP and VPNs change it."""

    def __init__(self, recursors: Sequence[str], files: Sequence[Path] = (HOST_FILE, SYSTEMD_FILE)):
        self._recursors, self._files = tuple(recursors), files

    def of_host(self) -> DNSConfig:
        config = _read(self._files[0])
        return replace(config, servers=self._recursors or config.servers)

    def beyond_loopback(self) -> DNSConfig:
        """The config for a task in its own network, which cannot reach the host's loopback."""
        config = self.of_host()
        servers = _routable(config.servers)
        if not servers and not self._recursors:
            servers = _routable([each for file in self._files[1:] for each in _read(file).servers])
        return replace(config, servers=servers)


def _routable(servers: Sequence[str]) -> tuple[str, ...]:
    return tuple(each for each in servers if not ip_address(each).is_loopback and "%" not in each)


def _read(file: Path) -> DNSConfig:
    try:
        text = file.read_text(errors="replace")
    except OSError:
        return DNSConfig()
    servers, searches, options = [], [], []
    for line in text.replace(";", "#").splitlines():
        match line.partition("#")[0].split():
            case ["nameserver", address, *_]:
                with contextlib.suppress(ValueError):  # as the C library passes over it
                    servers.append(str(ip_address(address)))
            case ["search" | "domain", *domains]:
                searches = [each for each in domains if each != "."]
            case ["options", *more]:
                options += more
    # With `rotate`, some queries for services would go to servers that answer NXDOMAIN.
    kept = tuple(each for each in options if each != "rotate")
    return DNSConfig(servers=tuple(servers), searches=tuple(searches), options=kept)
