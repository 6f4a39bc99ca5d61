"""A server: the store and, while it leads, the controllers and the nodes' sessions."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from random import Random
from typing import Any, NoReturn

from steppe.model.time import Clock, Instant
from steppe.server import cluster, garbage
from steppe.server.config import ServerConfig
from steppe.server.controller import Controller
from steppe.server.events import Events
from steppe.server.fleet import drains, nodes
from steppe.server.fleet.liveness import Liveness
from steppe.server.fleet.sessions import Sessions
from steppe.server.fleet.watches import Watches
from steppe.server.leadership import Alone, Leadership
from steppe.server.mesh import authority, survey
from steppe.server.scheduling import rollouts
from steppe.server.scheduling.evaluator import Evaluator
from steppe.server.security import signing_keys, tokens
from steppe.server.security.access import Access
from steppe.server.security.identities import Identities
from steppe.server.security.keyring import Keyring
from steppe.server.upgrade import Upgrader
from steppe.server.workloads import periodic
from steppe.state.journal import Journal, NotLeader
from steppe.state.store import Store
from steppe.state.table import K, Table
from steppe.state.tables import State
from steppe.state.transaction import Change, Commit, Transaction


class Server:
    def __init__(
        self,
        config: ServerConfig,
        journal: Journal,
        wrapping_key: bytes,
        clock: Clock,
        rng: Random,
        leadership: Leadership | None = None,
    ) -> None:
        self.config = config
        self.leadership: Leadership = leadership or Alone()
        self.is_alone = isinstance(self.leadership, Alone)
        self.store = Store(journal, clock, rng)
        self.state = self.store.state
        self.events = Events(self.store)
        self.upgrader = Upgrader(self.store, self.leadership)
        self.ready = asyncio.Event()
        self.evaluator: Evaluator | None = None  # of its latest term
        self._liveness = Liveness(self.store, config)
        self.keyring = Keyring(self.state, wrapping_key)
        self.access = Access(self.store, config.acl)
        self.identities = Identities(self.store, self.keyring, config)
        self.authority = authority.Authority(self.store, self.keyring, config.mesh)
        self.watches = Watches(self.store, self.keyring, self.access, self.authority)
        self._sessions = Sessions(self.store, config, self._liveness, self.watches, self.access)

    @property
    def sessions(self) -> Sessions:
        """Only the leader holds any."""
        if not self.leadership.is_leader:
            raise NotLeader(self.leadership.why_not_leader())
        return self._sessions

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.store.run())
            tasks.create_task(self.leadership.run(self.store, self._lead))
            if not self.is_alone:
                tasks.create_task(self._keep_peers())
                await self.store.wait_for([self.state.keys], lambda: bool(self.state.keys))
                self.ready.set()

    async def _lead(self) -> None:
        """One term. Nothing but the state carries over from the last, whoever's that was."""
        self._liveness.start_over()
        with self.store.for_this_term():
            evaluator, controllers = Evaluator(self.store), self._controllers()
        self.evaluator = evaluator
        await self.upgrader.migrate_if_due()
        with self._sessions.open():
            await self.store.transact(self._bootstrap)
            self.ready.set()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(evaluator.run())
                tasks.create_task(self._sessions.run())
                tasks.create_task(self._liveness.run())
                tasks.create_task(self.upgrader.run(self._sessions.end_all))
                tasks.create_task(garbage.keep_collecting(self.store, self.config))
                tasks.create_task(
                    survey.keep_activating(self.store, self.authority, self._sessions)
                )
                for controller in controllers:
                    tasks.create_task(controller.run())

    async def _keep_peers(self) -> NoReturn:
        def peers() -> tuple[str, ...]:
            return tuple(sorted(each.rpc_address for each in self.leadership.members))

        while True:
            self._sessions.tell_of(peers())
            await self.leadership.wait_for(lambda: peers() != self._sessions.peers)

    def _controllers(self) -> list[Controller[Any]]:
        # To a controller, a term's start is as if every stored record had just been written.
        state = self.state
        tables = state.jobs, state.deployments, state.nodes, state.tokens, state.mesh_roots
        changes = (Change(table, None, None, record) for table in tables for record in table)
        stored = Commit(self.state.index, tuple(changes))
        follow_rollout = partial(rollouts.converge, serving_since=self.store.clock())
        control = partial(self._control, stored)
        return [
            control(
                "rollouts", rollouts.concerns, follow_rollout, state.deployments, state.allocations
            ),
            control(
                "drains",
                drains.concerns,
                drains.converge,
                state.nodes,
                state.allocations,
                state.jobs,
            ),
            control("periodic", periodic.concerns, periodic.converge, state.jobs),
            control("disconnects", nodes.newly_disconnected, nodes.expire, state.nodes),
            control(
                "mesh",
                authority.concerns,
                self.authority.converge,
                state.jobs,
                state.mesh_roots,
            ),
            control("tokens", tokens.expiring, tokens.forget_expired, state.tokens),
            control(
                "signing keys",
                signing_keys.retired,
                signing_keys.forget_if_unused,
                state.signing_keys,
                state.allocations,
            ),
        ]

    def _bootstrap(self, tx: Transaction) -> None:
        cluster.bootstrap(tx, self.config.default_scheduler_config)
        self.keyring.bootstrap(tx)

    def _control(
        self,
        stored: Commit,
        name: str,
        concerns: Callable[[State, Commit], Iterable[K]],
        converge: Callable[[Transaction, K], Instant | None],
        *watched: Table[Any, Any],
    ) -> Controller[K]:
        controller = Controller(name, self.store, converge)
        controller.wake(concerns(self.state, stored))
        self.store.subscribe(lambda commit: controller.wake(concerns(self.state, commit)), *watched)
        return controller
