"""The renewal loop that identities, Vault tokens and Vault secrets share."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

from steppe.base.concurrency import first
from steppe.base.retry import Backoff
from steppe.client.context.problems import OpenProblems
from steppe.client.context.task import TaskContext
from steppe.client.integrations.credentials.task_credentials import TaskCredentials
from steppe.model.errors import Invalid, SteppeError, Unavailable
from steppe.model.time import SECOND, Instant

_QUIET_TRIES = 3  # with no task event: a node that has just started has no server yet


def new_backoff() -> Backoff:
    return Backoff(first=0.25, longest=15)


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
    """Do the work whenever it is due. A failure is one task event, and never stops the task."""
    backoff, failures, not_before = new_backoff(), 0, 0
    problems = OpenProblems(ctx, "Credentials", prefix := f"Cannot get {what}: ")

    def next_try() -> Instant | None:
        return None if (moment := due()) is None else max(moment, not_before)

    while True:
        await until_due(ctx, credentials, next_try)
        try:
            await work()
        except SteppeError as error:
            pause, failures = int(backoff.next() * SECOND), failures + 1
            not_before, message = ctx.alloc.now() + pause, prefix + str(error)
            if not isinstance(error, Unavailable):
                credentials.failure = Invalid(message)
                credentials.changes.announce()
            if failures >= _QUIET_TRIES:
                problems.update([message])
        else:
            problems.update(())
            backoff, failures = new_backoff(), 0
