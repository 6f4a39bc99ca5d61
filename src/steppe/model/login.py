"""ACL login: auth methods for JWT and OIDC, and the binding rules that map claims to grants."""

from datetime import datetime
from typing import Any

from msgspec import field

from steppe.model.acl import Sealed
from steppe.model.record import Record


class AuthConfig(Record, frozen=True, kw_only=True):
    """An auth method's settings.

    Durations arrive as text or nanoseconds, and are stored as text.
    """

    public_keys: tuple[str, ...] = field(name="JWTValidationPubKeys", default=())
    jwks_url: str = field(name="JWKSURL", default="")
    jwks_ca: str = field(name="JWKSCACert", default="")
    discovery_url: str = field(name="OIDCDiscoveryURL", default="")
    discovery_ca: tuple[str, ...] = field(name="DiscoveryCaPem", default=())
    client_id: str = field(name="OIDCClientID", default="")
    client_secret: str = field(name="OIDCClientSecret", default="")  # never stored here
    client_assertion: dict[str, Any] | None = field(name="OIDCClientAssertion", default=None)
    enable_pkce: bool = field(name="OIDCEnablePKCE", default=False)
    disable_user_info: bool = field(name="OIDCDisableUserInfo", default=False)
    scopes: tuple[str, ...] = field(name="OIDCScopes", default=())
    redirect_uris: tuple[str, ...] = field(name="AllowedRedirectURIs", default=())
    bound_audiences: tuple[str, ...] = ()
    bound_issuer: tuple[str, ...] = ()
    signing_algs: tuple[str, ...] = ()
    expiration_leeway: str | int = ""
    not_before_leeway: str | int = ""
    clock_skew_leeway: str | int = ""
    claim_mappings: dict[str, str] = {}
    list_claim_mappings: dict[str, str] = {}
    verbose_logging: bool = False


class AuthMethod(Record, frozen=True, kw_only=True):
    name: str = ""
    type: str = ""  # "JWT" or "OIDC"
    token_locality: str = ""
    token_name_format: str = ""
    max_token_ttl: str | int = ""
    default: bool = False
    config: AuthConfig = AuthConfig()
    created: datetime | None = field(name="CreateTime", default=None)
    modified: datetime | None = field(name="ModifyTime", default=None)
    create_index: int = 0
    modify_index: int = 0


class ClientSecret(Record, frozen=True, kw_only=True):
    """An OIDC client secret. It is stored apart from its auth method, so no route returns it."""

    method: str
    sealed: Sealed
    create_index: int = 0
    modify_index: int = 0


class BindingRule(Record, frozen=True, kw_only=True):
    id: str = ""
    description: str = ""
    auth_method: str = ""
    selector: str = ""
    bind_type: str = ""  # "role", "policy" or "management"
    bind_name: str = ""
    created: datetime | None = field(name="CreateTime", default=None)
    modified: datetime | None = field(name="ModifyTime", default=None)
    create_index: int = 0
    modify_index: int = 0
