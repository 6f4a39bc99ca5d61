"""The loop that identities, tokens and secrets share, and how their results reach the task."""

import contextlib
import os
import pwd
from collections.abc import Awaitable, Callable
from typing import NoReturn

from steppe.client.credentials.wallet import News, Wallet
from steppe.client.steps.site import Site
from steppe.drivers.concurrency import first
from steppe.model.errors import Invalid, Refusal, Unavailable
from steppe.model.time import SECOND, Duration, Instant

_FIRST_RETRY = SECOND // 4
_LONGEST_RETRY = 15 * SECOND
_QUIET_TRIES = 3  # a node that has just started has no server yet, and that is no news
_LARGEST_FILE = 1 << 20


def longer(pause: Duration) -> Duration:
    return min(max(2 * pause, _FIRST_RETRY), _LONGEST_RETRY)


async def until_due(site: Site, wallet: Wallet, due: Callable[[], Instant | None]) -> None:
    ledger = site.ledger
    await first(wallet.changes.until_due(due, ledger.now), ledger.until_due(due))


async def repeat(
    site: Site,
    wallet: Wallet,
    what: str,
    due: Callable[[], Instant | None],
    work: Callable[[], Awaitable[None]],
) -> NoReturn:
    """Do the work whenever it is due. Each trouble is one event, and never harms a running task."""
    pause = failures = not_before = 0
    told = ""

    def next_try() -> Instant | None:
        return None if (moment := due()) is None else max(moment, not_before)

    while True:
        await until_due(site, wallet, next_try)
        try:
            await work()
        except Refusal as refusal:
            pause, failures = longer(pause), failures + 1
            not_before, message = site.ledger.now() + pause, f"Cannot get {what}: {refusal}"
            if not isinstance(refusal, Unavailable):
                wallet.failure = Invalid(message)
                wallet.changes.announce()
            if failures >= _QUIET_TRIES and message != told:
                site.tell("Credentials", told := message)
        else:
            if told:
                site.tell("Credentials", f"Got {what}")
            pause, failures, told = 0, 0, ""


def news_of(site: Site, mode: str, signal: str, reason: str) -> News | None:
    """A task that is starting will read the new file, but its environment may be made already."""
    if mode == "restart":
        return News(reason=reason)
    is_heard = mode == "signal" and site.record.stage == "running"
    return News(reason=reason, signal=signal) if is_heard else None


def hand_over(site: Site, path: str, secret: str) -> None:
    """Write a file of the task's, if it differs. It is private where the task's user is known."""
    ledger, path = site.ledger, f"{site.name}/{path}"
    directories = ledger.node.machine.directories
    with contextlib.suppress(Refusal):
        if directories.read(ledger.id, path, _LARGEST_FILE, task=site.name) == secret.encode():
            return
    mode, owner = 0o644, (-1, -1)
    if site.task.user and site.task.driver == "raw_exec" and os.geteuid() == 0:
        with contextlib.suppress(KeyError, ValueError):
            user = pwd.getpwnam(site.task.user)
            mode, owner = 0o600, (user.pw_uid, user.pw_gid)
    directories.write(ledger.id, path, secret.encode(), mode, owner=owner, task=site.name)
