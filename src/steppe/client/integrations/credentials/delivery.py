"""How a credential reaches its task: in a file, and by a restart or signal when it changes."""

import contextlib
import os
import pwd

from steppe.client.context.task import TaskContext
from steppe.client.integrations.credentials.task_credentials import PendingChange
from steppe.driverspec.catalog import traits_of
from steppe.model.errors import SteppeError

_LARGEST_FILE = 1 << 20


def pending_change(ctx: TaskContext, mode: str, signal: str, reason: str) -> PendingChange | None:
    """What `change_mode` asks for. A starting task needs no signal, but may have the old `env`."""
    if mode == "restart":
        return PendingChange(reason=reason)
    is_heard = mode == "signal" and ctx.record.stage == "running"
    return PendingChange(reason=reason, signal=signal) if is_heard else None


def write_task_file(ctx: TaskContext, path: str, secret: str) -> None:
    """Write a file of the task's, if it differs. It is private where the task's user is known."""
    alloc, path = ctx.alloc, f"{ctx.name}/{path}"
    directories = alloc.node.host.directories
    with contextlib.suppress(SteppeError):
        if directories.read(alloc.id, path, _LARGEST_FILE, task=ctx.name) == secret.encode():
            return
    mode, owner = 0o644, (-1, -1)
    if ctx.task.user and not traits_of(ctx.task.driver).is_isolated and os.geteuid() == 0:
        with contextlib.suppress(KeyError, ValueError):
            user = pwd.getpwnam(ctx.task.user)
            mode, owner = 0o600, (user.pw_uid, user.pw_gid)
    directories.write(alloc.id, path, secret.encode(), mode, owner=owner, task=ctx.name)
