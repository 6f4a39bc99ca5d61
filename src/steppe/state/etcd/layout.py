"""The names and values of the keys in etcd. docs/design/architecture.md describes them."""

import msgspec

from steppe.model.release import FORMAT
from steppe.state.etcd.sealing import damaged
from steppe.state.journal import NewerJournal

LAYOUT_VERSION = 1

HEAD = "head"
LOG = "log/"
LOG_CHUNKS = "log-chunks/"
SNAPSHOT = "snapshot"
SNAPSHOT_CHUNKS = "snapshot-chunks/"
SERVERS = "servers/"
LEADER = SERVERS + "leader"
ALIVE = SERVERS + "alive/"
KNOWN = SERVERS + "known/"


class Versions(msgspec.Struct, frozen=True, kw_only=True):
    layout: int = LAYOUT_VERSION
    records: int  # the stored format of the records


class Position(msgspec.Struct, frozen=True, kw_only=True):
    """A point in the log."""

    sequence: int = 0  # of the last batch
    attempt: str = ""  # the ID of the write attempt that made that batch
    weight: int = 0  # roughly the bytes appended since the log began


class Head(Versions, frozen=True, kw_only=True):
    """The end of the log. Every append moves it."""

    key_id: str
    position: Position = Position()


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """Describes a stored batch or snapshot, whose chunks count only once this is written."""

    position: Position  # of the log, with this batch or as of this snapshot
    attempt: str
    follows: str = ""  # the attempt that wrote the batch before
    records: int = 1  # a batch's format. A snapshot is read with the log, in the head's format
    body: bytes = b""  # if it is small
    folder: str = ""  # otherwise, the prefix of its chunks
    size: int = 0
    sha256: bytes = b""


def numbered(number: int) -> str:
    """Pad a number so that keys sort in numeric order."""
    return f"{number:020}"


def parse_head(value: bytes) -> Head:
    try:
        found = msgspec.json.decode(value, type=Versions)
        if found.layout > LAYOUT_VERSION or found.records > FORMAT:
            theirs, ours = f"{found.layout}.{found.records}", f"{LAYOUT_VERSION}.{FORMAT}"
            raise NewerJournal("the state in etcd", theirs, ours)
        return msgspec.json.decode(value, type=Head)
    except msgspec.DecodeError:
        raise damaged(HEAD) from None


def parse_manifest(value: bytes, name: str) -> Manifest:
    try:
        return msgspec.msgpack.decode(value, type=Manifest)
    except msgspec.DecodeError:
        raise damaged(name) from None
