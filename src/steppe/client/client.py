"""A node: takes its tasks back, joins a server, and runs what it is assigned."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from steppe.base.loops import retry_forever
from steppe.client.catalog import STANDARD_STEPS
from steppe.client.config import ClientConfig
from steppe.client.context.alloc import AllocContext
from steppe.client.context.hooks import Hooks
from steppe.client.integrations.task_api.sockets import TaskSockets
from steppe.client.node.host import HostDeps, real_host
from steppe.client.node.node import LocalNode
from steppe.client.node.store import NodeStore, StoredRecords
from steppe.client.node.subscriptions import Subscriptions
from steppe.client.rpc.calls import CallHandler
from steppe.client.rpc.session import ServerConnection
from steppe.client.runner.alloc_runner import AllocRunner
from steppe.client.runner.allocations import AllocManager
from steppe.client.runner.garbage import GarbageCollector
from steppe.client.runner.strays import keep_tidy
from steppe.client.shutdown import stop_all_tasks as stop_all_tasks
from steppe.discovery.listeners import Listeners
from steppe.model.errors import SteppeError, Unavailable
from steppe.protocol.calls import Answering, Call, Failure
from steppe.protocol.channel import ChannelClosed

log = logging.getLogger(__name__)

_EXAMINE_SECONDS = 30
_SWEEP_SECONDS = 300


class Client:
    def __init__(
        self, config: ClientConfig, host: HostDeps | None = None, hooks: Hooks = STANDARD_STEPS
    ) -> None:
        host = host or real_host(config)
        stored = StoredRecords(host.journal)
        self._node = LocalNode(config, host, NodeStore(host.journal, stored), stored.node)
        self._allocations = AllocManager(self._node, hooks, stored.allocations)
        self._collector = GarbageCollector(self._node, self._allocations)
        self._answers = CallHandler(self._node, self._allocations, self._collector)
        self._connection = ServerConnection(self._node, self._allocations, self.serve)
        self._hooks = hooks
        self._restored = asyncio.Event()

    @property
    def node_id(self) -> str:
        return self._node.id

    @property
    def server_address(self) -> str | None:
        """That of the server with which it has a session."""
        return self._node.server_address

    @property
    def peers(self) -> tuple[str, ...]:
        """Those of all its servers, when it last heard. Empty for a server that stands alone."""
        return self._node.peers

    @property
    def acl_enabled(self) -> bool:
        """On its servers, when it last heard."""
        return self._node.acl_enabled

    @property
    def lookups(self) -> Subscriptions:
        return self._node.lookups

    @property
    def node(self) -> LocalNode:
        return self._node

    @property
    def runners(self) -> list[AllocRunner]:
        return list(self._allocations)

    def use_dns(self, listeners: Listeners) -> None:
        """Before `run`, so that no task starts without it."""
        self._node.dns = listeners

    def use_api(self, serve: Callable[[], asyncio.Protocol]) -> None:
        """Before `run`. It serves one connection to a task's socket."""
        self._node.sockets = TaskSockets(self._node.host.directories, serve)

    def has_allocation(self, alloc_id: str) -> bool:
        return self._allocations.get(alloc_id) is not None

    async def run(self) -> None:
        """Until cancelled. Its tasks run on."""
        consul = self._node.consul
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._node.store.run())
                tasks.create_task(self._node.manager.run())
                if self._node.vault:
                    tasks.create_task(retry_forever("Vault", self._node.vault.run))
                await self._node.examine_drivers()
                if consul:
                    await consul.look()
                await self._allocations.restore()
                self._restored.set()
                if consul:
                    tasks.create_task(retry_forever("Consul", partial(consul.run, self._allocs)))
                tasks.create_task(self._allocations.run())
                tasks.create_task(self._connection.run())
                tasks.create_task(retry_forever("garbage collection", self._collector.run))
                tasks.create_task(retry_forever("examining the drivers", self._keep_examining))
                tasks.create_task(retry_forever("sweeping", self._keep_sweeping))
                tasks.create_task(keep_tidy(self._node.host.drivers))
        finally:
            if self._node.sockets:
                self._node.sockets.close_all()
            if consul:
                await consul.api.close()
            await self._node.host.release()

    async def serve(self, call: Call, channel: Answering) -> None:
        """Answer one call. Raises nothing but ChannelClosed."""
        await self._restored.wait()
        try:
            await self._answers.answer(call, channel)
        except ChannelClosed:
            raise
        except SteppeError as refusal:
            await channel.send(Failure.of(refusal))
        except Exception as error:
            log.exception("cannot answer %s", type(call).__name__)
            await channel.send(Failure.of(Unavailable(f"the node failed to answer: {error!r}")))

    def _allocs(self) -> list[AllocContext]:
        return [runner.alloc for runner in self._allocations]

    async def _keep_examining(self) -> NoReturn:
        while True:
            await asyncio.sleep(_EXAMINE_SECONDS)
            await self._node.examine_drivers()

    async def _keep_sweeping(self) -> NoReturn:
        while True:
            for hook in self._hooks.group:
                await hook.sweep(self._node, self._allocations.ids)
            await asyncio.sleep(_SWEEP_SECONDS)
