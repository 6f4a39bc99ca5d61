"""Workload identities once they are signed, and the keys that sign them."""

from steppe.model.acl import Sealed
from steppe.model.integrations import WorkloadIdentity
from steppe.model.record import Record
from steppe.model.time import Instant

OWN_AUDIENCE = "nomadproject.io"

DEFAULT_IDENTITY = "default"
# That of a task whose job says nothing of it.
USUAL_IDENTITY = WorkloadIdentity(name=DEFAULT_IDENTITY, audience=(OWN_AUDIENCE,))
VAULT_IDENTITY = "vault_default"
CONSUL_TASK_IDENTITY = "consul_default"
CONSUL_SERVICE_IDENTITY = "consul-service"


class SigningKey(Record, frozen=True, kw_only=True):
    id: str  # that of the keyring's key which seals it
    public: dict[str, str]  # a JWK
    private: Sealed
    retire_index: int = 0  # it has signed nothing since
    create_index: int = 0
    modify_index: int = 0


class SignedIdentity(Record, frozen=True, kw_only=True):
    block: WorkloadIdentity  # the job's, or the servers' default
    jwt: str
    issued_at: Instant

    def __repr__(self) -> str:
        """Without the JWT, should it ever reach a log."""
        return f"SignedIdentity({self.block.name})"

    @property
    def expires_at(self) -> Instant | None:
        return self.issued_at + self.block.ttl if self.block.ttl else None
