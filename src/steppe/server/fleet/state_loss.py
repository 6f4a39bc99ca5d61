"""Meeting nodes that have obeyed a state which this server lacks.

Such a node never gets an order. Either the server has lost state, and then gives none to any node
until an operator steps in, or the node is a stray from elsewhere, and is turned away.
"""

import logging
from functools import partial
from typing import NamedTuple

from steppe.model.errors import Conflict, Unavailable
from steppe.model.features import HISTORY
from steppe.model.history import Position
from steppe.model.time import MINUTE, Instant
from steppe.protocol.session import Hello
from steppe.server import history
from steppe.state.store import Store
from steppe.state.tables import State
from steppe.state.transaction import Transaction

log = logging.getLogger(__name__)

# A rollback takes a restart, and nodes soon dial. A later claim of one is not allowed to halt the
# cluster, as any node could make it.
_ROLLBACK_WINDOW = 5 * MINUTE
_REMEMBERED = MINUTE  # a node that is turned away dials again every few seconds


class _Sighting(NamedTuple):
    name: str
    obeyed: Position
    time: Instant


class LossDetector:
    """Judges each node's `Hello` by the cluster's history."""

    def __init__(self, store: Store) -> None:
        self._store, self._state = store, store.state
        self._nodes: dict[str, _Sighting] = {}  # by ID
        self._unadmitted: _Sighting | None = None

    @property
    def problem(self) -> str:
        """Why this server's answers cannot be relied on, and the remedy. Empty if they can."""
        evidence, node = self._state.loss, self._unadmitted
        # A caller that may not join proves nothing, so it counts only while nothing is served.
        if node and not (evidence or self._state.allocations) and self._is_recent(node):
            evidence = "" if history.includes(self._state, node.obeyed) else self._evidence(node)
        return evidence and f"this server has lost state: {evidence}. {history.REMEDY}"

    def require_none(self) -> None:
        """Raise Unavailable after a loss, when an empty answer would be taken for the truth."""
        if problem := self.problem:
            raise Unavailable(problem)

    @property
    def lost_positions(self) -> list[Position]:
        return [each.obeyed for each in self._nodes.values()] if self._state.loss else []

    def note_unadmitted(self, hello: Hello) -> None:
        self._unadmitted = self._sighting(hello) or self._unadmitted

    async def check(self, hello: Hello) -> None:
        """Store a loss that the node proves. Raises Conflict for a stray, or Unavailable."""
        if self._new_loss(hello):
            await self._store.transact(partial(self._note_loss, hello))
            if problem := self.problem:
                log.error("%s", problem)

    def _note_loss(self, hello: Hello, tx: Transaction) -> None:
        if evidence := self._new_loss(hello):  # again: a restore may have come first
            history.note_loss(tx, evidence)

    def _new_loss(self, hello: Hello) -> str:
        """The node's evidence of a loss that is not yet stored, or "". Raises Conflict."""
        if not (node := self._sighting(hello)):
            self._nodes.pop(hello.node.id, None)
            return ""
        self._nodes[hello.node.id] = node
        if self._state.loss:
            return ""
        own, evidence = history.current(self._state), self._evidence(node)
        is_new_term = node.time - own.timeline < _ROLLBACK_WINDOW
        is_rolled_back = node.obeyed.cluster == own.cluster and is_new_term
        if self._state.allocations and not is_rolled_back:
            raise Conflict(
                f"{evidence}, so its tasks are left alone. Give it its own servers, or run "
                '"steppe operator accept-loss" here, after which it stops and deletes them'
            )
        return evidence

    def accept(self, tx: Transaction) -> list[str]:
        """Accept the loss, and take in the strays. Returns the names of the nodes concerned."""
        nodes = [each for each in self._nodes.values() if tx.state.loss or self._is_recent(each)]
        nodes = [each for each in nodes if not history.includes(tx.state, each.obeyed)]
        if not (nodes or self.problem):
            raise Conflict("no loss is known: every node that has called agrees with the state")
        # A caller that may not join still needs its token, but then no second acceptance.
        waiting = filter(None, [self._unadmitted if not tx.state.allocations else None])
        history.accept_loss(tx, (each.obeyed for each in (*nodes, *waiting)))
        return sorted(each.name for each in nodes)

    def _sighting(self, hello: Hello) -> _Sighting | None:
        obeyed = _claim(self._state, hello)
        if not obeyed or history.includes(self._state, obeyed):
            return None
        return _Sighting(hello.node.name, obeyed, self._store.clock())

    def _evidence(self, node: _Sighting) -> str:
        if node.obeyed.cluster != history.current(self._state).cluster:
            return f"node {node.name} has allocations of a cluster that this server does not know"
        return f"node {node.name} has obeyed index {node.obeyed.index}, which this state lacks"

    def _is_recent(self, node: _Sighting) -> bool:
        return self._store.clock() - node.time < _REMEMBERED


def _claim(state: State, hello: Hello) -> Position | None:
    """What the node has obeyed, as far as that matters here."""
    if HISTORY in state.disabled_features:
        return None
    has_work = hello.reports or hello.has_strays
    if hello.obeyed:
        is_ours = hello.obeyed.cluster == history.current(state).cluster
        return hello.obeyed if is_ours or has_work else None
    # A node of 0.1.0 cannot say, nor one that lost its store. But if it is new here, its work is
    # not ours.
    return Position() if has_work and hello.node.id not in state.credentials else None
