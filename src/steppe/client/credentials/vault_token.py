"""Keeping a task's Vault token alive, and replacing it when it cannot be."""

from functools import partial
from typing import NoReturn

from msgspec.structs import replace

from steppe.client.credentials.errand import hand_over, news_of, repeat
from steppe.client.credentials.wallet import Contents, Wallet
from steppe.client.steps.site import Site
from steppe.model.identity import VAULT_IDENTITY
from steppe.model.integrations import Vault
from steppe.model.time import Instant
from steppe.vault import tokens
from steppe.vault.api import VaultApi
from steppe.vault.terms import Term


def environment(block: Vault, contents: Contents) -> dict[str, str]:
    if not (block.env and (token := contents.token)):
        return {}
    namespace = {"VAULT_NAMESPACE": token.namespace} if token.namespace else {}
    return {"VAULT_TOKEN": token.secret} | namespace


def write_file(site: Site, block: Vault, contents: Contents) -> None:
    if contents.token and not block.disable_file:
        hand_over(site, "secrets/vault_token", contents.token.secret)


def give_up(wallet: Wallet, token: tokens.Token, now: Instant) -> None:
    """Vault no longer knows it."""
    if (held := wallet.contents.token) and held.secret == token.secret:
        over = Term(length=0, expires_at=now, due_at=now, is_renewable=False)
        wallet.update(token=replace(held, term=over))


async def keep_alive(site: Site, wallet: Wallet, api: VaultApi, block: Vault) -> NoReturn:
    def due() -> Instant | None:
        if VAULT_IDENTITY not in wallet.contents.identities:
            return None
        if not (token := wallet.contents.token):
            return 0
        if token.lapses and site.record.stage != "starting":
            return None
        return token.term.due_at if token.term else None

    await repeat(site, wallet, "a Vault token", due, partial(_refresh, site, wallet, api, block))


async def _refresh(site: Site, wallet: Wallet, api: VaultApi, block: Vault) -> None:
    held = wallet.contents.token
    if held and not held.lapses and (kept := await tokens.renewed(api, held, site.ledger.now())):
        wallet.update(token=kept)
    else:
        await _replace(site, wallet, api, block)


async def _replace(site: Site, wallet: Wallet, api: VaultApi, block: Vault) -> None:
    now, jwt = site.ledger.now(), wallet.contents.identities[VAULT_IDENTITY].jwt
    namespace = block.namespace or site.ledger.orders.job.vault_namespace
    token = await tokens.log_in(api, jwt, block.role, namespace, now)
    token = replace(token, lapses=token.lapses or block.allow_token_expiration)
    before = wallet.contents
    earlier = filter(None, (*before.earlier_tokens, before.token))
    mode = "noop" if token.lapses else block.change_mode
    wallet.update(
        token=token,
        earlier_tokens=tuple(each for each in earlier if not each.has_expired(now)),
        secrets={  # a lease ends with the token that took it
            query: replace(each, term=None, due_at=now) if each.term else each
            for query, each in before.secrets.items()
        },
        news=news_of(site, mode, block.change_signal, "Vault: new Vault token acquired"),
    )
