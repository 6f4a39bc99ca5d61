"""The interface of durable storage, which SQLite and etcd implement, and its errors."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from steppe.model.errors import NewerFormat, Unavailable


class JournalEntry(NamedTuple):
    """One encoded record, or the deletion of one."""

    table: str
    key: str
    value: bytes | None  # None deletes


class UnusableJournal(Unavailable):
    """The stored data cannot be used. The message is one line for the operator."""


class NewerJournal(NewerFormat, UnusableJournal):
    """The journal was written by a later release."""


class NotLeader(Unavailable):
    """This server may not write. Nothing was written, so the leader can be asked instead."""


class OutcomeUnknown(Unavailable):
    """A write may or may not be durable. The journal takes no more until it knows which."""


def damaged_record(entry: JournalEntry, cause: Exception) -> UnusableJournal:
    return UnusableJournal(f"stored record {entry.key} of {entry.table} is damaged: {cause}")


def unindexable_record(cause: Exception) -> UnusableJournal:
    return UnusableJournal(
        f"stored {cause}. This is a fault of Steppe, and its log has the details: "
        "start a version that has the fix, or restore a backup on a new server"
    )


class Journal(Protocol):
    """Durable storage. Its entries come and go in the newest format, whichever one it stores."""

    format: int  # the stored format

    def load(self) -> Iterable[JournalEntry]:
        """The newest value of every record that has not been deleted."""

    async def append(self, entries: Sequence[JournalEntry]) -> None:
        """Make all of the entries durable, or none and raise Unavailable. One call at a time."""

    async def keep_copy(self) -> str:
        """Back up the data in its stored format, and return where. Raises Unavailable."""

    async def rewrite(self, target: int) -> None:
        """Convert the stored data to the target format, atomically. Raises Unavailable."""

    def close(self) -> None: ...
