"""The agent's `vault` block, as far as a node reads it."""

from urllib.parse import urlsplit

import msgspec

from steppe.model.time import SECOND, Duration, parse_duration


class VaultSettings(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool = False
    name: str = "default"
    address: str = "https://vault.service.consul:8200"
    namespace: str = ""
    jwt_auth_backend_path: str = "jwt-nomad"
    create_from_role: str = ""
    secret_refresh_interval: str = "5m"

    ca_file: str = ""
    ca_path: str = ""
    cert_file: str = ""
    key_file: str = ""
    tls_server_name: str = ""
    tls_skip_verify: bool = False

    def __post_init__(self) -> None:
        if self.name != "default":
            raise ValueError('Steppe uses one Vault cluster, whose name is "default"')
        if not _is_plain_url(self.address):  # not quoted, as it may hold a password
            raise ValueError('address must be "https://HOST:PORT" or "http://HOST:PORT"')
        if self.refresh_interval < SECOND:
            raise ValueError("secret_refresh_interval must be at least 1s")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")

    @property
    def refresh_interval(self) -> Duration:
        return parse_duration(self.secret_refresh_interval)


def _is_plain_url(address: str) -> bool:
    try:
        url = urlsplit(address)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        return False
    return bool(is_valid) and address.isascii() and not any(odd in address for odd in " @{?#")
