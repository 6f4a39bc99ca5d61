"""`setup vault`: have Vault accept the cluster's workload identities."""

import os

from steppe.cli.flags import command, option, switch
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import confirm, echo


@command()
@option(
    "jwks-url",
    "Where Vault reads the cluster's keys.",
    default="http://localhost:4646/.well-known/jwks.json",
    metavar="URL",
)
@switch("y", "Do not ask.", to="is_sure")
def vault(jwks_url: str, is_sure: bool) -> None:
    """Give the Vault of VAULT_ADDR an auth method, a role and a policy, with VAULT_TOKEN.

    Each job may then read the secrets below secret/NAMESPACE/JOB.
    """
    import asyncio

    from steppe.vault.api import VaultApi, VaultRequestAuth
    from steppe.vault.settings import VaultSettings
    from steppe.vault.setup import METHOD, NAME, set_up

    if not (address := os.environ.get("VAULT_ADDR")) or not (
        token := os.environ.get("VAULT_TOKEN")
    ):
        raise UsageError("Set VAULT_ADDR and VAULT_TOKEN.")
    if is_sure or confirm(f'Add "{METHOD}" and "{NAME}" to the Vault at {address}?'):
        settings = VaultSettings(address=address, ca_file=os.environ.get("VAULT_CACERT", ""))
        auth = VaultRequestAuth(token, os.environ.get("VAULT_NAMESPACE", ""))
        asyncio.run(set_up(VaultApi(settings), auth, jwks_url))
        echo(f'Done. Give each node: vault {{ enabled = true, address = "{address}" }}')
