"""Detecting nodes that have missed their heartbeats. Heartbeats are kept in memory only.

Deadlines are measured in time for which this server has been listening. A stall (a frozen process,
a long plan, a suspended machine) adds next to nothing to that time, so it cannot make a healthy
node look dead.
"""

import asyncio
import logging
from collections.abc import Iterable
from functools import partial
from typing import NoReturn

from steppe.base import meters
from steppe.base.loops import report_fault
from steppe.model.errors import Unavailable
from steppe.model.time import SECOND, Duration
from steppe.server.batches import batches
from steppe.server.config import ServerConfig
from steppe.server.fleet import nodes
from steppe.state.store import Store
from steppe.state.transaction import Commit, Transaction

log = logging.getLogger(__name__)

_TICK = SECOND
_HEARTBEATS_A_SECOND = 200  # above which a fleet is asked to slow down


class Liveness:
    """Keeps a deadline for each ready node, and marks the node down or disconnected after it."""

    def __init__(self, store: Store, config: ServerConfig) -> None:
        self._store = store
        self._allowance = config.min_heartbeat_ttl + config.heartbeat_grace
        self._shortest_interval = config.min_heartbeat_ttl // 2
        self._listened: Duration = 0
        self._first_allowance = max(config.failover_heartbeat_ttl, self._allowance)
        self._deadlines: dict[str, Duration] = {}
        store.subscribe(self._on_commit)

    def reset_deadlines(self) -> None:
        """Give every ready node the longer failover deadline, in which to find this server."""
        self._deadlines = {}  # first, so that a fault below leaves none from an earlier term
        due, stored = self._listened + self._first_allowance, self._store.state.nodes
        self._deadlines = {node.id: due for node in stored if node.status == "ready"}

    def heartbeat_interval(self) -> Duration:
        """How often nodes must send one: less in a large fleet, but at least twice per deadline."""
        shared = len(self._deadlines) * SECOND // _HEARTBEATS_A_SECOND
        return max(self._shortest_interval, min(shared, self._allowance // 2))

    def heard_from(self, node_id: str) -> None:
        self._deadlines[node_id] = self._listened + self._allowance

    async def run(self) -> NoReturn:
        on_node = self._store.state.allocations_on_node
        while True:
            await asyncio.sleep(_TICK / SECOND)
            self._listened += _TICK
            silent = batches(self._overdue(self._deadlines), lambda each: len(on_node[each]))
            try:
                # All at once, so that the scheduler moves nothing from one dead node to another.
                await asyncio.gather(*map(self._mark_silent, silent))
            except Unavailable as error:
                # No node can join while writes fail, so this time must not count against them.
                log.warning("cannot record silent nodes: %s", error)
                self._listened -= self._allowance

    async def _mark_silent(self, node_ids: list[str]) -> None:
        try:
            silent = await self._store.transact(partial(self._mark, node_ids))
        except Unavailable:
            raise
        except Exception as error:
            await self._isolate_fault(node_ids, error)
        else:
            for node_id in silent:
                if node_id in self._store.state.nodes:  # from a removed node, none was due
                    log.warning("node %s missed its heartbeats", node_id)
                    meters.count("steppe.heartbeat.missed")
            for node_id in self._overdue(silent):
                del self._deadlines[node_id]

    async def _isolate_fault(self, node_ids: list[str], error: Exception) -> None:
        """Retry node by node, so that one node's bad record holds up no other."""
        if len(node_ids) == 1:
            report_fault("liveness", error, f"node {node_ids[0]}")
            self.heard_from(node_ids[0])  # to try again after another deadline
        else:
            for node_id in node_ids:
                await self._mark_silent([node_id])

    def _on_commit(self, commit: Commit) -> None:
        if commit.is_restore:
            self.reset_deadlines()

    def _overdue(self, node_ids: Iterable[str]) -> list[str]:
        now, deadlines = self._listened, self._deadlines
        return [each for each in node_ids if deadlines.get(each, now) < now]

    def _mark(self, node_ids: list[str], tx: Transaction) -> list[str]:
        silent = self._overdue(node_ids)  # again: a heartbeat may have come meanwhile
        nodes.mark_silent(tx, *silent)
        return silent
