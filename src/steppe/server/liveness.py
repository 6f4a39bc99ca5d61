"""Which nodes have stopped answering. Heartbeats stay in memory, out of the journal.

Deadlines run on the time for which this server has been listening. A stall (a frozen process, a
long plan, a suspended machine) adds next to nothing to it, so it costs no node its place.
"""

import asyncio
import logging
from typing import NoReturn

from steppe import meters
from steppe.model.errors import Unavailable
from steppe.model.time import SECOND, Duration
from steppe.server import nodes
from steppe.server.config import ServerConfig
from steppe.state.store import Store
from steppe.state.transaction import Commit, Transaction

log = logging.getLogger(__name__)

_TICK = SECOND


class Liveness:
    def __init__(self, store: Store, config: ServerConfig) -> None:
        self._store = store
        self._allowance = config.min_heartbeat_ttl + config.heartbeat_grace
        self._listened: Duration = 0
        self._first_allowance = max(config.failover_heartbeat_ttl, self._allowance)
        self._deadlines: dict[str, Duration] = {}
        store.subscribe(self._notice)

    def start_over(self) -> None:
        """Give every ready node time to find this server."""
        due, stored = self._listened + self._first_allowance, self._store.state.nodes
        self._deadlines = {node.id: due for node in stored if node.status == "ready"}

    def heard_from(self, node_id: str) -> None:
        self._deadlines[node_id] = self._listened + self._allowance

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_TICK / SECOND)
            self._listened += _TICK
            if not self._overdue():
                continue
            try:
                silent = await self._store.transact(self._mark)
            except Unavailable as error:
                # Nor could a node have joined meanwhile, so this time does not count either.
                log.warning("cannot record silent nodes: %s", error)
                self._listened -= self._allowance
                continue
            meters.count("steppe.heartbeat.missed", len(silent))
            for node_id in set(silent).intersection(self._overdue()):
                del self._deadlines[node_id]

    def _notice(self, commit: Commit) -> None:
        if commit.is_restore:
            self.start_over()

    def _overdue(self) -> list[str]:
        return [node_id for node_id, due in self._deadlines.items() if due < self._listened]

    def _mark(self, tx: Transaction) -> list[str]:
        silent = self._overdue()  # again: one may have been heard while this waited its turn
        for node_id in silent:
            log.warning("node %s missed its heartbeats", node_id)
            nodes.mark_silent(tx, node_id)
        return silent
