"""The wallets of a node's tasks, and the work that keeps them current between launches too."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from steppe.base.loops import retry_forever
from steppe.client.allocdir.directories import AllocDirectories
from steppe.client.integrations.credentials.task_credentials import TaskCredentials


class CredentialManager:
    def __init__(self, directories: AllocDirectories, node_secret: str) -> None:
        self._directories, self._secret = directories, node_secret
        self._credentials: dict[tuple[str, str], TaskCredentials] = {}
        self._keepers: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> NoReturn:
        async with self._tasks:
            while True:
                await asyncio.Event().wait()

    def credentials(self, alloc_id: str, task: str) -> TaskCredentials:
        if (key := (alloc_id, task)) not in self._credentials:
            self._credentials[key] = TaskCredentials(
                self._directories, self._secret, alloc_id, task
            )
        return self._credentials[key]

    def peek(self, alloc_id: str, task: str) -> TaskCredentials:
        """For callers that may come after the release, and must leave nothing behind."""
        held = self._credentials.get((alloc_id, task))
        return held or TaskCredentials(self._directories, self._secret, alloc_id, task)

    def keep(self, alloc_id: str, task: str, work: Callable[[], Awaitable[None]]) -> None:
        """Start the work, unless it runs."""
        if (key := (alloc_id, task)) not in self._keepers:
            title = f'keeping the credentials of task "{task}" of allocation {alloc_id}'
            self._keepers[key] = self._tasks.create_task(retry_forever(title, work))

    def release(self, alloc_id: str, task: str) -> TaskCredentials:
        credentials = self.peek(alloc_id, task)
        self._credentials.pop((alloc_id, task), None)
        if keeper := self._keepers.pop((alloc_id, task), None):
            keeper.cancel()
        return credentials
