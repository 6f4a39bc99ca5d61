"""The loop that identities, tokens and secrets share, and how their results reach the task."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

from steppe.base.concurrency import first
from steppe.base.retry import Backoff
from steppe.client.context.task import TaskContext
from steppe.client.integrations.credentials.task_credentials import TaskCredentials
from steppe.model.errors import Invalid, SteppeError, Unavailable
from steppe.model.time import SECOND, Instant

_QUIET_TRIES = 3  # a node that has just started has no server yet, and that is no news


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
    """Do the work whenever it is due. Each trouble is one event, and never harms a running task."""
    backoff, failures, not_before, told = new_backoff(), 0, 0, ""

    def next_try() -> Instant | None:
        return None if (moment := due()) is None else max(moment, not_before)

    while True:
        await until_due(ctx, credentials, next_try)
        try:
            await work()
        except SteppeError as error:
            pause, failures = int(backoff.next() * SECOND), failures + 1
            not_before, message = ctx.alloc.now() + pause, f"Cannot get {what}: {error}"
            if not isinstance(error, Unavailable):
                credentials.failure = Invalid(message)
                credentials.changes.announce()
            if failures >= _QUIET_TRIES and message != told:
                ctx.tell("Credentials", told := message)
        else:
            if told:
                ctx.tell("Credentials", f"Got {what}")
            backoff, failures, told = new_backoff(), 0, ""
