"""Reading the workload identity settings from the `server`, `vault` and `consul` blocks."""

from typing import Any
from urllib.parse import urlsplit

from steppe.agent.settings import Settings, text
from steppe.model.identity import CONSUL_SERVICE_IDENTITY, CONSUL_TASK_IDENTITY, VAULT_IDENTITY
from steppe.server.security.identity_settings import (
    USUAL_DEFAULTS,
    DefaultIdentity,
    DefaultVaultIdentity,
    ServerIdentitySettings,
)


def read_identities(settings: Settings) -> ServerIdentitySettings:
    for_vault = settings["vault"]["default_identity"].record(DefaultVaultIdentity)
    written = {
        VAULT_IDENTITY: for_vault,
        CONSUL_TASK_IDENTITY: settings["consul"]["task_identity"].record(DefaultIdentity),
        CONSUL_SERVICE_IDENTITY: settings["consul"]["service_identity"].record(DefaultIdentity),
    }
    defaults = {name: each.block(name) for name, each in written.items() if each.aud}
    return ServerIdentitySettings(
        issuer=settings["server"].get("oidc_issuer", "", _issuer),
        defaults=USUAL_DEFAULTS | defaults,
        vault_claims=for_vault.extra_claims,
    )


def _issuer(value: Any) -> str:
    url = urlsplit(issuer := text(value))
    is_sound = url.scheme in ("http", "https") and url.hostname and not (url.query or url.fragment)
    if issuer and not is_sound:
        raise ValueError('write a URL with no query, such as "https://steppe.example.com"')
    return issuer
