"""A node: takes its tasks back, joins a server, and runs what it is assigned."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from steppe.client.config import ClientConfig
from steppe.client.credentials.sockets import TaskSockets
from steppe.client.machine import Machine, this_machine
from steppe.client.node import Node
from steppe.client.runners.alloc_runner import AllocRunner
from steppe.client.runners.allocations import Allocations
from steppe.client.runners.garbage import Collector
from steppe.client.runners.ledger import Ledger
from steppe.client.runners.strays import keep_tidy
from steppe.client.shutdown import stop_all_tasks as stop_all_tasks
from steppe.client.steps.catalog import STANDARD_STEPS
from steppe.client.steps.step import Steps
from steppe.client.store import NodeStore, Stored
from steppe.client.uplink.answers import Answers
from steppe.client.uplink.lookups import Lookups
from steppe.client.uplink.session import Uplink
from steppe.client.waiting import persevere
from steppe.discovery.listeners import Listeners
from steppe.model.errors import Refusal, Unavailable
from steppe.protocol.calls import Answering, Call, Failure
from steppe.protocol.channel import ChannelClosed

log = logging.getLogger(__name__)

_EXAMINE_SECONDS = 30
_SWEEP_SECONDS = 300


class Client:
    def __init__(
        self, config: ClientConfig, machine: Machine | None = None, steps: Steps = STANDARD_STEPS
    ) -> None:
        machine = machine or this_machine(config)
        stored = Stored(machine.journal)
        self._node = Node(config, machine, NodeStore(machine.journal, stored), stored.node)
        self._allocations = Allocations(self._node, steps, stored.allocations)
        self._collector = Collector(self._node, self._allocations)
        self._answers = Answers(self._node, self._allocations, self._collector)
        self._uplink = Uplink(self._node, self._allocations, self.serve)
        self._steps = steps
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
    def lookups(self) -> Lookups:
        return self._node.lookups

    @property
    def node(self) -> Node:
        return self._node

    @property
    def runners(self) -> list[AllocRunner]:
        return list(self._allocations)

    def use_dns(self, listeners: Listeners) -> None:
        """Before `run`, so that no task starts without it."""
        self._node.dns = listeners

    def use_api(self, serve: Callable[[], asyncio.Protocol]) -> None:
        """Before `run`. It serves one connection to a task's socket."""
        self._node.sockets = TaskSockets(self._node.machine.directories, serve)

    def has_allocation(self, alloc_id: str) -> bool:
        return self._allocations.get(alloc_id) is not None

    async def run(self) -> None:
        """Until cancelled. Its tasks run on."""
        consul = self._node.consul
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._node.store.run())
                tasks.create_task(self._node.custody.run())
                if self._node.vault:
                    tasks.create_task(persevere("Vault", self._node.vault.run))
                await self._node.examine_drivers()
                if consul:
                    await consul.look()
                await self._allocations.restore()
                self._restored.set()
                if consul:
                    tasks.create_task(persevere("Consul", partial(consul.run, self._ledgers)))
                tasks.create_task(self._allocations.run())
                tasks.create_task(self._uplink.run())
                tasks.create_task(persevere("garbage collection", self._collector.run))
                tasks.create_task(persevere("examining the drivers", self._keep_examining))
                tasks.create_task(persevere("sweeping", self._keep_sweeping))
                tasks.create_task(keep_tidy(self._node.machine.drivers))
        finally:
            if self._node.sockets:
                self._node.sockets.close_all()
            if consul:
                await consul.api.close()
            await self._node.machine.release()

    async def serve(self, call: Call, channel: Answering) -> None:
        """Answer one call. Raises nothing but ChannelClosed."""
        await self._restored.wait()
        try:
            await self._answers.answer(call, channel)
        except ChannelClosed:
            raise
        except Refusal as refusal:
            await channel.send(Failure.of(refusal))
        except Exception as error:
            log.exception("cannot answer %s", type(call).__name__)
            await channel.send(Failure.of(Unavailable(f"the node failed to answer: {error!r}")))

    def _ledgers(self) -> list[Ledger]:
        return [runner.ledger for runner in self._allocations]

    async def _keep_examining(self) -> NoReturn:
        while True:
            await asyncio.sleep(_EXAMINE_SECONDS)
            await self._node.examine_drivers()

    async def _keep_sweeping(self) -> NoReturn:
        while True:
            for step in self._steps.group:
                await step.sweep(self._node, self._allocations.ids)
            await asyncio.sleep(_SWEEP_SECONDS)
