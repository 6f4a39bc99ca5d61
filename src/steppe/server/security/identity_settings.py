"""The servers' settings for workload identities: the issuer, defaults and extra claims."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from steppe.model.identity import VAULT_IDENTITY
from steppe.model.integrations import WorkloadIdentity
from steppe.model.time import HOUR, parse_duration

CLAIM_REFERENCE = re.compile(r"\$\{([^}]*)\}")
USUAL_DEFAULTS = {
    VAULT_IDENTITY: WorkloadIdentity(name=VAULT_IDENTITY, audience=("vault.io",), ttl=HOUR)
}

_CLAIM_VARIABLES = (
    "job.region", "job.namespace", "job.id", "job.node_pool", "group.name", "alloc.id", "task.name",
    "node.id", "node.datacenter", "node.pool", "node.class",
    "vault.cluster", "vault.namespace", "vault.role",
)  # fmt: skip


class DefaultIdentity(msgspec.Struct, frozen=True, kw_only=True):
    aud: tuple[str, ...] = ()  # empty if there is no such block
    ttl: str = "0"

    def __post_init__(self) -> None:
        if parse_duration(self.ttl) < 0:
            raise ValueError("ttl cannot be negative")
        if not self.aud and any(_is_set(self, each) for each in msgspec.structs.fields(self)):
            raise ValueError('it needs an audience, such as aud = ["vault.io"]')

    def block(self, name: str) -> WorkloadIdentity:
        return WorkloadIdentity(name=name, audience=self.aud, ttl=parse_duration(self.ttl))


class DefaultVaultIdentity(DefaultIdentity, frozen=True, kw_only=True):
    env: bool = False
    file: bool = False
    extra_claims: dict[str, str] = {}

    def block(self, name: str) -> WorkloadIdentity:
        return msgspec.structs.replace(super().block(name), env=self.env, file=self.file)

    def __post_init__(self) -> None:
        super().__post_init__()
        for claim, text in self.extra_claims.items():
            for name in CLAIM_REFERENCE.findall(text):
                if name not in _CLAIM_VARIABLES:
                    known = ", ".join(_CLAIM_VARIABLES)
                    raise ValueError(f'extra claim "{claim}" refers to "{name}": use {known}')


@dataclass(frozen=True, kw_only=True)
class ServerIdentitySettings:
    issuer: str = ""
    defaults: Mapping[str, WorkloadIdentity] = field(default_factory=USUAL_DEFAULTS.copy)
    vault_claims: Mapping[str, str] = field(default_factory=dict)


def _is_set(block: DefaultIdentity, setting: msgspec.structs.FieldInfo) -> bool:
    return getattr(block, setting.name) not in (setting.default, {})
