"""Giving a task its identities, its tokens and its way to the API."""

import asyncio
import contextlib
import os
from functools import partial
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from steppe.client.credentials import identities, vault_token
from steppe.client.credentials.sockets import SOCKET_NAME
from steppe.client.credentials.vault_secrets import SecretKeeper
from steppe.client.credentials.wallet import Contents, Wallet
from steppe.client.steps.site import Site
from steppe.client.steps.step import Scope, TaskStep
from steppe.drivers.concurrency import first
from steppe.drivers.driver import LaunchSpec
from steppe.model.errors import Conflict, Invalid
from steppe.model.time import SECOND, Instant

_PATIENCE = 3 * SECOND  # before a task that restarts in an outage makes do with what has expired
_LONGEST_SOCKET_PATH = 107


class TaskApi(TaskStep):
    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        await self.attend(site)

    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        if not site.ledger.node.sockets:
            return spec
        seen = site.driver.seen_by_task(spec.directories)
        path = seen.secrets / SOCKET_NAME
        if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
            path = Path("/proc/self/cwd") / path.relative_to(seen.task)
        return replace(spec, env=spec.env | {"NOMAD_UNIX_ADDR": f"unix://{path}"})

    async def attend(self, site: Site) -> None:
        if sockets := site.ledger.node.sockets:
            await sockets.open(site.ledger.id, site.name)

    async def teardown(self, site: Site) -> None:
        if sockets := site.ledger.node.sockets:
            sockets.close(site.ledger.id, site.name)


class Credentials(TaskStep):
    scope = Scope.BOOT

    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        if not identities.needed(site):
            return
        ledger = site.ledger
        if site.task.vault and not ledger.node.vault:
            raise Invalid("the task has a vault block, but this node does not set vault.enabled")
        wallet, deadline = _kept_wallet(site), ledger.now() + _PATIENCE

        def ready_at() -> Instant | None:
            if not _is_complete(site, wallet.contents):
                return 0 if wallet.failure else None
            return deadline if _is_stale(wallet.contents, ledger.now()) else 0

        await wallet.changes.until_due(ready_at, ledger.now)
        if wallet.failure and not _is_complete(site, wallet.contents):
            raise wallet.failure
        wallet.update(owed=())
        _write_files(site, wallet.contents)

    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        if not identities.needed(site):
            return spec
        contents = site.ledger.node.custody.peek(site.ledger.id, site.name).contents
        of_vault = vault_token.environment(site.task.vault, contents) if site.task.vault else {}
        return replace(spec, env=spec.env | identities.environment(contents) | of_vault)

    async def attend(self, site: Site) -> None:
        """A change stays in the wallet until the task has heard of it, whatever the agent does."""
        if not identities.needed(site):
            return
        wallet = _kept_wallet(site)
        while True:
            contents = wallet.contents
            _write_files(site, contents)
            await _tell_news(site, wallet, contents)
            await wallet.changes.until(partial(_has_news, wallet, contents))

    async def teardown(self, site: Site) -> None:
        """For the whole group, as the next step's teardown drops every task's `secrets`."""
        ledger, node = site.ledger, site.ledger.node
        if site.name != next(iter(ledger.progress.tasks)):
            return
        for name in (
            name for name in ledger.progress.tasks if identities.needed(Site(ledger, name))
        ):
            contents = node.custody.release(ledger.id, name).contents
            if node.vault and contents.token:
                node.vault.revoke((*contents.earlier_tokens, contents.token))


def _kept_wallet(site: Site) -> Wallet:
    ledger, custody = site.ledger, site.ledger.node.custody
    wallet = custody.wallet(ledger.id, site.name)
    custody.keep(ledger.id, site.name, partial(_keep_while_alive, site, wallet))
    return wallet


async def _keep_while_alive(site: Site, wallet: Wallet) -> NoReturn:
    ledger = site.ledger
    while True:
        await ledger.until(lambda: not site.record.is_dead)
        await first(ledger.until(lambda: site.record.is_dead), _keep(site, wallet))


async def _keep(site: Site, wallet: Wallet) -> None:
    async with asyncio.TaskGroup() as tasks:
        for name in identities.needed(site):
            tasks.create_task(identities.keep_signed(site, wallet, name))
        if (block := site.task.vault) and (vault := site.ledger.node.vault):
            tasks.create_task(vault_token.keep_alive(site, wallet, vault.api, block))
            tasks.create_task(SecretKeeper(site, wallet, vault.api).run())


def _is_complete(site: Site, contents: Contents) -> bool:
    has_identities = all(name in contents.identities for name in identities.needed(site))
    return has_identities and bool(contents.token or not site.task.vault)


def _is_stale(contents: Contents, now: Instant) -> bool:
    moments = [each.expires_at for each in contents.identities.values()]
    if contents.token and (term := contents.token.term):
        moments.append(term.due_at)
    return any(moment <= now for moment in moments if moment is not None)


def _has_news(wallet: Wallet, given: Contents) -> bool:
    held = wallet.contents
    before, after = (each.token and each.token.secret for each in (given, held))
    return bool(held.owed) or held.identities != given.identities or before != after


def _write_files(site: Site, contents: Contents) -> None:
    identities.write_files(site, contents)
    if block := site.task.vault:
        vault_token.write_file(site, block, contents)


async def _tell_news(site: Site, wallet: Wallet, contents: Contents) -> None:
    if not (owed := contents.owed):
        return
    for news in sorted(owed, key=lambda each: each.signal):  # a restart first: it serves for all
        if not news.signal:
            site.restart(news.reason)
            await site.ledger.node.store.durable()
        elif not site.record.kill:
            with contextlib.suppress(Conflict):  # it has just exited
                await site.signal(news.signal)
    wallet.update(owed=tuple(each for each in wallet.contents.owed if each not in owed))
