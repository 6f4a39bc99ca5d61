"""A task's state and events, as its node reports them."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Literal

import msgspec

from steppe.model.record import Record
from steppe.model.time import Duration, Instant

# In the details of the event that fails a task which may have done its work.
OUTCOME_UNKNOWN = "outcome_unknown"
RESOLVED = "Resolved: "  # before the message of a problem that has ended


class TaskEvent(Record, frozen=True, kw_only=True, omit_defaults=True):
    type: str
    time: Instant
    display_message: str = ""
    details: dict[str, str] = {}
    fails_task: bool = False
    message: str = ""
    exit_code: int = 0
    signal: int = 0
    kill_timeout: Duration = 0
    restart_reason: str = ""
    start_delay: Duration = 0
    driver_error: str = ""
    setup_error: str = ""


class TaskState(Record, frozen=True, kw_only=True, omit_defaults=True):
    state: Literal["pending", "running", "dead"] = "pending"
    failed: bool = False
    restarts: int = 0
    last_restart: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    events: tuple[TaskEvent, ...] = ()


class PackedTaskStates(Mapping[str, TaskState]):
    """Task states by name, held as MessagePack and decoded on access.

    A server holds those of every allocation and seldom reads them. So they take a fifth of the
    memory, and a restart need not decode them.
    """

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __getitem__(self, name: str) -> TaskState:
        return _unpack(self.data)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_unpack(self.data))

    def __len__(self) -> int:
        return len(_unpack(self.data))

    def __eq__(self, other: object) -> bool:
        is_same = type(other) is PackedTaskStates and self.data == other.data
        return is_same or super().__eq__(other)

    def __repr__(self) -> str:
        return repr(_unpack(self.data))


def packed(states: Mapping[str, TaskState]) -> Mapping[str, TaskState]:
    return PackedTaskStates(encode_record(states)) if states else {}


def _as_raw(value: object) -> msgspec.Raw:
    if not isinstance(value, PackedTaskStates):
        raise NotImplementedError(f"{type(value).__name__} cannot be encoded")
    return msgspec.Raw(value.data)


# To MessagePack, for any record that may hold packed task states.
encode_record = msgspec.msgpack.Encoder(enc_hook=_as_raw).encode

_unpack = lru_cache(maxsize=16)(msgspec.msgpack.Decoder(dict[str, TaskState]).decode)
