"""Opens sockets to an agent: over TCP, through a proxy, or to a Unix socket such as `api.sock`."""

import binascii
import contextlib
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import SplitResult, unquote_to_bytes

from steppe.cli.http.exchange import send
from steppe.model.errors import Invalid

if TYPE_CHECKING:
    import ssl

CONNECT_SECONDS = 10


class TlsOptions(NamedTuple):
    """The values of the TLS flags."""

    ca_cert: str | None = None
    ca_path: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    tls_server_name: str | None = None
    tls_skip_verify: bool = False

    def ssl_context(self) -> "ssl.SSLContext":
        import ssl  # slow to import, and most commands use plain HTTP
        from pathlib import Path

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.tls_skip_verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        try:
            if self.ca_cert:
                context.load_verify_locations(self.ca_cert)
            elif self.ca_path:
                for file in filter(Path.is_file, Path(self.ca_path).iterdir()):
                    context.load_verify_locations(file)
            else:
                context.load_default_certs()
            if self.client_cert:
                context.load_cert_chain(self.client_cert, self.client_key)
        except OSError as error:
            files = filter(None, (self.ca_cert or self.ca_path, self.client_cert, self.client_key))
            raise Invalid(f"cannot load the TLS files ({', '.join(files)}): {error}") from None
        return context


@contextlib.contextmanager
def dial_unix(path: str) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(CONNECT_SECONDS)
        connection.connect(path)
        yield connection


def dial_tcp(url: SplitResult) -> socket.socket:
    address: Any = _encoded(url.hostname or ""), _port(url)  # a `str` would load the IDNA codec
    connection = socket.create_connection(address, CONNECT_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connection


def tunnel(connection: socket.socket, proxy: SplitResult, url: SplitResult) -> None:
    """Ask the HTTP proxy on `connection` to CONNECT to the URL's host."""
    place = authority(url) if url.port else f"{authority(url)}:{_port(url)}"
    response = send(connection, f"CONNECT {place}", {"Host": place} | basic_auth(proxy))
    if response.status >= 300:
        raise ConnectionError(f"the proxy answered {response.status} {response.reason}")


def basic_auth(url: SplitResult, header: str = "Proxy-Authorization") -> dict[str, str]:
    if not url.username:
        return {}
    secret = unquote_to_bytes(f"{url.username}:{url.password or ''}")
    return {header: f"Basic {binascii.b2a_base64(secret, newline=False).decode()}"}


def authority(url: SplitResult) -> str:
    """The URL's host and port, as written in a `Host` header."""
    return _encoded(url.netloc.rpartition("@")[2]).decode()


def _encoded(host: str) -> bytes:
    return host.encode("ascii" if host.isascii() else "idna")  # that codec is slow to import


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)
