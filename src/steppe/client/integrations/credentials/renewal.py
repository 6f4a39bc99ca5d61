"""The loop that identities, tokens and secrets share, and how their results reach the task."""

import contextlib
import os
import pwd
from collections.abc import Awaitable, Callable
from typing import NoReturn

from steppe.base.concurrency import first
from steppe.client.context.task import TaskContext
from steppe.client.integrations.credentials.task_credentials import PendingChange, TaskCredentials
from steppe.model.errors import Invalid, SteppeError, Unavailable
from steppe.model.time import SECOND, Duration, Instant

_FIRST_RETRY = SECOND // 4
_LONGEST_RETRY = 15 * SECOND
_QUIET_TRIES = 3  # a node that has just started has no server yet, and that is no news
_LARGEST_FILE = 1 << 20


def longer(pause: Duration) -> Duration:
    return min(max(2 * pause, _FIRST_RETRY), _LONGEST_RETRY)


async def until_due(
    ctx: TaskContext, credentials: TaskCredentials, due: Callable[[], Instant | None]
) -> None:
    alloc = ctx.alloc
    await first(credentials.changes.until_due(due, alloc.now), alloc.until_due(due))


async def repeat(
    ctx: TaskContext,
    credentials: TaskCredentials,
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
        await until_due(ctx, credentials, next_try)
        try:
            await work()
        except SteppeError as refusal:
            pause, failures = longer(pause), failures + 1
            not_before, message = ctx.alloc.now() + pause, f"Cannot get {what}: {refusal}"
            if not isinstance(refusal, Unavailable):
                credentials.failure = Invalid(message)
                credentials.changes.announce()
            if failures >= _QUIET_TRIES and message != told:
                ctx.tell("Credentials", told := message)
        else:
            if told:
                ctx.tell("Credentials", f"Got {what}")
            pause, failures, told = 0, 0, ""


def news_of(ctx: TaskContext, mode: str, signal: str, reason: str) -> PendingChange | None:
    """A task that is starting will read the new file, but its environment may be made already."""
    if mode == "restart":
        return PendingChange(reason=reason)
    is_heard = mode == "signal" and ctx.record.stage == "running"
    return PendingChange(reason=reason, signal=signal) if is_heard else None


def hand_over(ctx: TaskContext, path: str, secret: str) -> None:
    """Write a file of the task's, if it differs. It is private where the task's user is known."""
    alloc, path = ctx.alloc, f"{ctx.name}/{path}"
    directories = alloc.node.host.directories
    with contextlib.suppress(SteppeError):
        if directories.read(alloc.id, path, _LARGEST_FILE, task=ctx.name) == secret.encode():
            return
    mode, owner = 0o644, (-1, -1)
    if ctx.task.user and ctx.task.driver == "raw_exec" and os.geteuid() == 0:
        with contextlib.suppress(KeyError, ValueError):
            user = pwd.getpwnam(ctx.task.user)
            mode, owner = 0o600, (user.pw_uid, user.pw_gid)
    directories.write(alloc.id, path, secret.encode(), mode, owner=owner, task=ctx.name)
