"""The credentials of all of a node's tasks, and the background work that renews them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from steppe.base.loops import retry_forever
from steppe.client.allocdir.directories import AllocDirectories
from steppe.client.context.task import TaskContext
from steppe.client.integrations.credentials.task_credentials import TaskCredentials


class CredentialManager:
    """Renewals run here and not in a hook, since they must go on between a task's launches."""

    def __init__(self, directories: AllocDirectories, node_secret: str) -> None:
        self._directories, self._secret = directories, node_secret
        self._credentials: dict[tuple[str, str], TaskCredentials] = {}
        self._renewals: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> NoReturn:
        async with self._tasks:
            while True:
                await asyncio.Event().wait()

    def credentials(self, alloc_id: str, task: str) -> TaskCredentials:
        held = self._credentials[alloc_id, task] = self.peek(alloc_id, task)
        return held

    def peek(self, alloc_id: str, task: str) -> TaskCredentials:
        """The same, but nothing is kept in memory: for callers that may come after `release`."""
        held = self._credentials.get((alloc_id, task))
        return held or TaskCredentials(self._directories, self._secret, alloc_id, task)

    def start_renewing(self, alloc_id: str, task: str, work: Callable[[], Awaitable[None]]) -> None:
        """Does nothing if the task's renewal is running already."""
        if (key := (alloc_id, task)) not in self._renewals:
            subject = f'task "{task}" of allocation {alloc_id}'
            renewal = retry_forever("credential renewal", work, subject)
            self._renewals[key] = self._tasks.create_task(renewal)

    def release(self, alloc_id: str, task: str) -> TaskCredentials:
        credentials = self.peek(alloc_id, task)
        self._credentials.pop((alloc_id, task), None)
        if renewal := self._renewals.pop((alloc_id, task), None):
            renewal.cancel()
        return credentials


def manager_of(ctx: TaskContext) -> CredentialManager:
    manager = ctx.alloc.node.find(CredentialManager)
    assert manager  # the integration provides it to every node
    return manager
