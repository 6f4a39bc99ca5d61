"""Keeping a task's identities signed, and in its files."""

from functools import partial
from typing import NoReturn

from msgspec.structs import replace

from steppe.client.credentials.errand import hand_over, news_of, repeat
from steppe.client.credentials.wallet import Contents, Wallet
from steppe.client.steps.site import Site
from steppe.model.errors import Unavailable
from steppe.model.identity import DEFAULT_IDENTITY, VAULT_IDENTITY, SignedIdentity
from steppe.model.time import SECOND, Instant


def needed(site: Site) -> list[str]:
    """Those that the task sees or logs in with. A task with none starts without a server."""
    task = site.ledger.orders.task(site.name)
    seen = [each.name for each in task.all_identities if each.env or each.file]
    return list(dict.fromkeys([*seen, VAULT_IDENTITY])) if task.vault else seen


def environment(contents: Contents) -> dict[str, str]:
    return {
        "NOMAD_TOKEN" if name == DEFAULT_IDENTITY else f"NOMAD_TOKEN_{name}": signed.jwt
        for name, signed in contents.identities.items()
        if signed.block.env
    }


def write_files(site: Site, contents: Contents) -> None:
    for name, signed in contents.identities.items():
        if signed.block.file:
            usual = "nomad_token" if name == DEFAULT_IDENTITY else f"nomad_{name}.jwt"
            hand_over(site, signed.block.filepath or f"secrets/{usual}", signed.jwt)


async def keep_signed(site: Site, wallet: Wallet, name: str) -> NoReturn:
    def due() -> Instant | None:
        held = wallet.contents.identities.get(name)
        return _renewal_time(held) if held else 0

    await repeat(site, wallet, f'identity "{name}"', due, partial(_renew, site, wallet, name))


def _renewal_time(signed: SignedIdentity) -> Instant | None:
    return signed.issued_at + max(signed.block.ttl // 2, SECOND) if signed.block.ttl else None


async def _renew(site: Site, wallet: Wallet, name: str) -> None:
    ledger = site.ledger
    now = ledger.now()
    if not (signed := await ledger.node.identity(ledger.id, task=site.name, name=name)):
        raise Unavailable("the servers know of no such identity")
    signed = replace(signed, issued_at=now)  # by this node's clock, which times the renewal
    block, reason = signed.block, f'Identity "{name}" was renewed'
    news = news_of(site, block.change_mode, block.change_signal, reason)
    wallet.update(identities=wallet.contents.identities | {name: signed}, news=news)
