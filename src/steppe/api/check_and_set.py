"""The `cas` parameter: a write that is made only if its record is as the caller last read it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from steppe.api.errors import Unsupported
from steppe.api.request import ApiRequest
from steppe.model.errors import Conflict
from steppe.model.features import CHECK_AND_SET
from steppe.state.table import Table
from steppe.state.transaction import Transaction

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


async def transact_if_unchanged(
    request: ApiRequest, table: Table[K, Any], key: K, noun: str, work: Callable[[Transaction], T]
) -> tuple[T, int]:
    """As `request.transact`. `cas`, if given, is the record's modify index, or 0 if it is new.

    The route's row needs `record=check_leader`.
    """
    if (cas := request.optional_integer("cas")) is None:
        return await request.transact(work)

    def checked(tx: Transaction) -> T:
        record = table.get(key)
        if cas != (record.modify_index if record else 0):
            change = "is gone" if not record else "has changed" if cas else "exists already"
            raise Conflict(f"the {noun} {change}, so nothing was done")
        return work(tx)

    return await request.transact(checked)


async def delete_if_unchanged(
    request: ApiRequest,
    table: Table[K, Any],
    key: K,
    noun: str,
    delete: Callable[[Transaction, K], object],
) -> int:
    """Returns the commit's index."""
    _, index = await transact_if_unchanged(request, table, key, noun, lambda tx: delete(tx, key))
    return index


async def check_leader(request: ApiRequest) -> None:
    """Keep `cas` from a leader that would ignore it. A 409 would pass for a changed record."""
    leader = request.server.leadership.leader
    if request.query.get("cas") and leader and CHECK_AND_SET in leader.release.missing:
        raise Unsupported(
            'the leader runs an older release, which would ignore the parameter "cas": '
            "finish the upgrade, or leave it out"
        )
