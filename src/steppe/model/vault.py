"""Templates' queries to Vault, and the node attributes that describe it."""

from dataclasses import dataclass, field
from typing import Literal

from steppe.model.record import Record

VAULT_ENABLED = "vault.enabled"
VAULT_VERSION = "vault.version"  # kept during a Vault outage


class VaultQuery(Record, frozen=True, kw_only=True):
    operation: Literal["read", "write", "list"]
    path: str
    parameters: tuple[tuple[str, str], ...] = ()  # of the URL
    values: tuple[tuple[str, str], ...] = ()  # to write

    def __repr__(self) -> str:
        """Omits the path too, since a template may build it from a secret."""
        return f"VaultQuery({self.operation})"


@dataclass(frozen=True)
class VaultAnswer:
    body: bytes | None = field(default=None, repr=False)  # JSON. None if there is no such secret
    version: str = ""  # changes with the secret, but reveals nothing about it
    problem: str = ""  # why there is no body, unless the secret is known not to exist
    is_final: bool = False  # retrying cannot fix the problem
