"""What is kept under which name. docs/high-availability.md describes it."""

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
    records: int  # their format


class Position(msgspec.Struct, frozen=True, kw_only=True):
    sequence: int = 0  # of the last batch
    attempt: str = ""  # the one that wrote it
    weight: int = 0  # about how many bytes the log has taken in all


class Head(Versions, frozen=True, kw_only=True):
    key_id: str
    position: Position = Position()


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """A batch or a snapshot. Its chunks mean nothing until this is written."""

    position: Position  # that of the log, with it
    attempt: str
    follows: str = ""  # the attempt that wrote the batch before
    records: int = 1  # the format of a batch. A snapshot is only read with the log, up to the head
    body: bytes = b""  # if it is small
    folder: str = ""  # or else where its chunks are
    size: int = 0
    sha256: bytes = b""


def numbered(number: int) -> str:
    """Sorts as the number does."""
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
