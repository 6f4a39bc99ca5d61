"""Keeping the cluster's history, and noting and accepting a loss of state."""

from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from steppe.model.features import HISTORY
from steppe.model.history import History, Position
from steppe.model.variable import WrappedKey
from steppe.state.tables import State
from steppe.state.transaction import Transaction

TIMELINES_KEPT = 500
REMEDY = (
    'Restore a snapshot, or run "steppe operator accept-loss", after which nodes stop and delete '
    "what the server does not know"
)


def cluster_id(keys: Iterable[WrappedKey]) -> str:
    """A cluster goes by its first key, which every state and snapshot of it has."""
    first = min(keys, key=attrgetter("create_index"), default=None)
    return first.id if first else ""


def current(state: State) -> History:
    return state.history_record or History(cluster=cluster_id(state.keys))


def position(state: State) -> Position | None:
    if not (history := state.history_record):
        return None
    return Position(cluster=history.cluster, timeline=history.timeline, index=state.index)


def includes(state: State, obeyed: Position) -> bool:
    """Whether the state has all that came before the position, or its loss has been accepted."""
    return _is_written_off(state, obeyed) or leads_from(state, obeyed)


def leads_from(state: State, obeyed: Position) -> bool:
    """Whether the state has grown from the one at the position."""
    history = current(state)
    if obeyed.cluster != history.cluster or _is_written_off(state, obeyed):
        return False
    last_indexes = dict(history.earlier) | {history.timeline: state.index}
    if obeyed.timeline in last_indexes:
        return obeyed.index <= last_indexes[obeyed.timeline]
    return len(history.earlier) == TIMELINES_KEPT and obeyed.timeline < min(last_indexes)


def _is_written_off(state: State, obeyed: Position) -> bool:
    return obeyed.timeline <= current(state).accepted.get(obeyed.cluster, -1)


def start_timeline(tx: Transaction, loss: str = "") -> None:
    history = current(tx.state)
    _start(tx, replace(history, loss=history.loss or loss))


def note_loss(tx: Transaction, evidence: str) -> None:
    if not (history := current(tx.state)).loss:
        tx.put(tx.state.histories, replace(history, loss=evidence))


def accept_loss(tx: Transaction, obeyed: Iterable[Position]) -> None:
    """From now on, command the nodes that obeyed these clusters or this one, up to this moment."""
    history, own = current(tx.state), cluster_id(tx.state.keys)
    accepted = history.accepted | dict.fromkeys((history.cluster, own), tx.now)
    for each in obeyed:  # the lost server's clock may have been ahead
        accepted[each.cluster] = max(accepted.get(each.cluster, 0), each.timeline, tx.now)
    _start(tx, replace(history, cluster=own, accepted=accepted, loss=""))


def _start(tx: Transaction, history: History) -> None:
    if HISTORY in tx.state.disabled_features:
        return
    earlier = (*history.earlier, (history.timeline, tx.state.index))[-TIMELINES_KEPT:]
    timeline = max(tx.now, history.timeline, *history.accepted.values()) + 1
    tx.put(tx.state.histories, replace(history, timeline=timeline, earlier=earlier))
