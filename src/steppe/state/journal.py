"""Where records become durable."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from steppe.model.errors import NewerFormat, Unavailable


class Entry(NamedTuple):
    table: str
    key: str
    value: bytes | None  # None deletes


class UnusableJournal(Unavailable):
    """It cannot be opened. The message is one line for the operator."""


class NewerJournal(NewerFormat, UnusableJournal):
    pass


class NotLeader(Unavailable):
    """This server may not write. Nothing was written, so the leader can be asked instead."""


class OutcomeUnknown(Unavailable):
    """The write may be durable or not. The journal takes no more until it has found out."""


def damaged_record(entry: Entry, cause: Exception) -> UnusableJournal:
    return UnusableJournal(f"stored record {entry.key} of {entry.table} is damaged: {cause}")


def unindexable_record(cause: Exception) -> UnusableJournal:
    return UnusableJournal(
        f"stored {cause}. This is a fault of Steppe, and its log has the details: "
        "start a version that has the fix, or restore a backup on a new server"
    )


class Journal(Protocol):
    """Entries come and go in the newest format, whichever one it stores them in."""

    format: int  # that in which it stores them

    def load(self) -> Iterable[Entry]:
        """The newest value of every record that has not been deleted."""

    async def append(self, entries: Sequence[Entry]) -> None:
        """Make all of the entries durable, or none and raise Unavailable. One call at a time."""

    async def keep_copy(self) -> str:
        """Copy all that is stored, as it is stored, and say where to. Raises Unavailable."""

    async def rewrite(self, target: int) -> None:
        """Convert the entries and stamp the format, both or neither. Raises Unavailable."""

    def close(self) -> None: ...
