"""The wallets of a node's tasks, and the work that keeps them current between launches too."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from steppe.client.credentials.wallet import Wallet
from steppe.client.storage.directories import AllocDirectories
from steppe.client.waiting import persevere


class Custody:
    def __init__(self, directories: AllocDirectories, node_secret: str) -> None:
        self._directories, self._secret = directories, node_secret
        self._wallets: dict[tuple[str, str], Wallet] = {}
        self._keepers: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> NoReturn:
        async with self._tasks:
            while True:
                await asyncio.Event().wait()

    def wallet(self, alloc_id: str, task: str) -> Wallet:
        if (key := (alloc_id, task)) not in self._wallets:
            self._wallets[key] = Wallet(self._directories, self._secret, alloc_id, task)
        return self._wallets[key]

    def peek(self, alloc_id: str, task: str) -> Wallet:
        """For callers that may come after the release, and must leave nothing behind."""
        held = self._wallets.get((alloc_id, task))
        return held or Wallet(self._directories, self._secret, alloc_id, task)

    def keep(self, alloc_id: str, task: str, work: Callable[[], Awaitable[None]]) -> None:
        """Start the work, unless it runs."""
        if (key := (alloc_id, task)) not in self._keepers:
            title = f'keeping the credentials of task "{task}" of allocation {alloc_id}'
            self._keepers[key] = self._tasks.create_task(persevere(title, work))

    def release(self, alloc_id: str, task: str) -> Wallet:
        wallet = self.peek(alloc_id, task)
        self._wallets.pop((alloc_id, task), None)
        if keeper := self._keepers.pop((alloc_id, task), None):
            keeper.cancel()
        return wallet
