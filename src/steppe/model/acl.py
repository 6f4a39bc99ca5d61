"""Access control: policies, the roles that group them, and the tokens that hold either."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import field

from steppe.model.record import Record

TokenType: TypeAlias = Literal["client", "management"]

ANONYMOUS = "anonymous"  # the policy for requests that carry no token


class Sealed(Record, frozen=True, kw_only=True):
    """A secret, encrypted under a key of the keyring."""

    key_id: str
    ciphertext: bytes


class JobACL(Record, frozen=True, kw_only=True):
    """The workloads to which a policy applies. An empty field matches all."""

    namespace: str = ""
    job_id: str = ""
    group: str = ""
    task: str = ""


class Policy(Record, frozen=True, kw_only=True):
    name: str = ""
    description: str = ""
    rules: str = ""
    job_acl: JobACL | None = None
    create_index: int = 0
    modify_index: int = 0


class PolicyLink(Record, frozen=True, kw_only=True):
    name: str = ""


class Role(Record, frozen=True, kw_only=True):
    id: str = ""
    name: str = ""
    description: str = ""
    policies: tuple[PolicyLink, ...] = ()
    create_index: int = 0
    modify_index: int = 0


class RoleLink(Record, frozen=True, kw_only=True):
    id: str = ""
    name: str = ""


class Token(Record, frozen=True, kw_only=True):
    """An ACL token. Its secret is in `TokenSecret`, so that no list, event or log can leak it."""

    accessor_id: str
    name: str = ""
    type: TokenType = "client"
    policies: tuple[str, ...] = ()
    roles: tuple[RoleLink, ...] = ()
    is_global: bool = field(name="Global", default=False)
    create_time: datetime
    expiration_time: datetime | None = None
    create_index: int = 0
    modify_index: int = 0


class TokenSecret(Record, frozen=True, kw_only=True):
    accessor_id: str
    digest: bytes  # of the secret, to look up a request's token
    sealed: Sealed
    create_index: int = 0
    modify_index: int = 0


class OneTimeToken(Record, frozen=True, kw_only=True):
    """A short-lived secret that can be exchanged once for an ACL token."""

    digest: str  # in hexadecimal
    accessor_id: str
    expires_at: datetime
    create_index: int = 0
    modify_index: int = 0


class Bootstrap(Record, frozen=True, kw_only=True):
    """Records that ACLs have been bootstrapped. A reset must name its modify index.

    It stays even if the bootstrap token is deleted.
    """

    create_index: int = 0
    modify_index: int = 0
