"""Signed workload identities, and the keys that sign them."""

from steppe.model.acl import Sealed
from steppe.model.integrations import WorkloadIdentity
from steppe.model.record import Record
from steppe.model.time import Instant

OWN_AUDIENCE = "nomadproject.io"

DEFAULT_IDENTITY = "default"
# The identity of a task that has no `identity` block.
DEFAULT_IDENTITY_BLOCK = WorkloadIdentity(name=DEFAULT_IDENTITY, audience=(OWN_AUDIENCE,))
VAULT_IDENTITY = "vault_default"
CONSUL_TASK_IDENTITY = "consul_default"
CONSUL_SERVICE_IDENTITY = "consul-service"


class SigningKey(Record, frozen=True, kw_only=True):
    id: str  # the ID of the keyring key that encrypts `private`
    public: dict[str, str]  # a JWK
    private: Sealed
    retire_index: int = 0  # the index at which it stopped signing
    create_index: int = 0
    modify_index: int = 0


class SignedIdentity(Record, frozen=True, kw_only=True):
    block: WorkloadIdentity  # the job's, or the servers' default
    jwt: str
    issued_at: Instant

    def __repr__(self) -> str:
        """Omits the JWT, in case it is logged."""
        return f"SignedIdentity({self.block.name})"

    @property
    def expires_at(self) -> Instant | None:
        return self.issued_at + self.block.ttl if self.block.ttl else None
