"""The file format of a snapshot: a gzipped tar of `meta.json`, `state.bin` and `SHA256SUMS`.

Nomad's snapshots have the same members, so its CLI can save and restore ours. The records inside
are Steppe's own.
"""

import gzip
import hashlib
import io
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from types import GenericAlias
from typing import Any, NamedTuple

import msgspec

from steppe import __version__
from steppe.model.errors import Invalid
from steppe.model.record import Record
from steppe.model.release import FORMAT
from steppe.model.task_state import encode_record
from steppe.model.time import Instant
from steppe.state.migrations import convert_batch
from steppe.state.tables import State

ARCHIVE_VERSION = 1
LARGEST_ARCHIVE = 256 * 2**20
LARGEST_CONTENT = 2 * 2**30

_META, _STATE, _SUMS = "meta.json", "state.bin", "SHA256SUMS"
_MAP, _ARRAY = b"\xdf", b"\xdd"  # MessagePack markers, each followed by a four-byte length
_BATCH = 500  # records per call of the codec, which holds the GIL


class TableSize(Record, frozen=True, kw_only=True):
    count: int
    size: int


class Meta(Record, frozen=True, kw_only=True):
    """The contents of `meta.json`."""

    id: str
    index: int
    size: int  # of the records, before compression
    version: int
    format: int = 0  # that of the records; Nomad's own snapshots have none
    steppe_version: str = ""
    create_time: Instant = 0
    tables: dict[str, TableSize] = {}


class Snapshot(NamedTuple):
    meta: Meta
    tables: dict[str, list[Record]]


def pack(
    tables: Mapping[str, Sequence[Record]], index: int, now: Instant, stored_format: int = FORMAT
) -> bytes:
    """Build a snapshot file, in the cluster's stored format so that any server can restore it."""
    sizes, size, digest = _measured(tables, stored_format)
    meta = Meta(
        id=f"{index}-{now // 10**6}",
        index=index,
        size=size,
        version=ARCHIVE_VERSION,
        format=stored_format,
        steppe_version=__version__,
        create_time=now,
        tables=sizes,
    )
    described = msgspec.json.encode(meta)
    sums = _sums(hashlib.sha256(described).hexdigest(), digest)
    output = io.BytesIO()
    with gzip.GzipFile(fileobj=output, mode="wb", compresslevel=3) as tar:
        _add_file(tar, _META, len(described), [described])
        _add_file(tar, _STATE, size, (piece for _, piece, _ in _pieces(tables, stored_format)))
        _add_file(tar, _SUMS, len(sums), [sums])
        tar.write(bytes(2 * tarfile.BLOCKSIZE))  # the end of the archive
        unpacked = tar.tell()
    check_size(output.tell(), unpacked)  # refuse to save what could not be restored
    return output.getvalue()


def check_size(archive: int, content: int = 0) -> None:
    if archive > LARGEST_ARCHIVE or content > LARGEST_CONTENT:
        raise Invalid(
            f"the snapshot is larger than the limit of {LARGEST_ARCHIVE >> 20} MiB, "
            f"or of {LARGEST_CONTENT >> 30} GiB unpacked"
        )


def verify(archive: bytes) -> Meta:
    """Check a snapshot file without decoding its records. Raises Invalid."""
    return _open(archive)[0]


def unpack(archive: bytes) -> Snapshot:
    """Decode a snapshot file. A table that it lacks comes back empty. Raises Invalid."""
    meta, content = _open(archive)
    known = State().tables
    tables: dict[str, list[Record]] = {name: [] for name in known}
    try:
        for name, batches in msgspec.msgpack.decode(content, type=dict[str, list[bytes]]).items():
            if batches and name not in known:
                raise _newer(meta)
            for batch in batches:
                current = convert_batch(name, batch, meta.format, FORMAT)
                tables[name] += msgspec.msgpack.decode(current, type=_list_of(known[name].kind))
    except msgspec.DecodeError as error:
        raise _damaged(error) from None
    return Snapshot(meta, tables)


def _pieces(
    tables: Mapping[str, Sequence[Record]], target: int
) -> Iterator[tuple[str, bytes, int]]:
    """A MessagePack map of table names to batches. Each piece has its table and records' size."""
    yield "", _MAP + len(tables).to_bytes(4), 0
    for name, records in tables.items():
        starts = range(0, len(records), _BATCH)
        yield name, encode_record(name) + _ARRAY + len(starts).to_bytes(4), 0
        for start in starts:
            current = encode_record(records[start : start + _BATCH])
            batch = convert_batch(name, current, FORMAT, target)
            yield name, encode_record(batch), len(batch)


def _measured(
    tables: Mapping[str, Sequence[Record]], target: int
) -> tuple[dict[str, TableSize], int, str]:
    """The sizes and SHA-256 that precede the records. Encoding twice saves holding them all."""
    of_tables: Counter[str] = Counter()
    size, digest = 0, hashlib.sha256()
    for name, piece, of_records in _pieces(tables, target):
        of_tables[name] += of_records
        digest.update(piece)
        check_size(0, size := size + len(piece))
    sizes = {name: TableSize(count=len(it), size=of_tables[name]) for name, it in tables.items()}
    return sizes, size, digest.hexdigest()


def _add_file(tar: gzip.GzipFile, name: str, size: int, pieces: Iterable[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = size, 0o600
    for piece in chain([member.tobuf()], pieces, [bytes(-size % tarfile.BLOCKSIZE)]):
        tar.write(piece)


def _list_of(kind: type[Record]) -> Any:
    return GenericAlias(list, kind)


def _sums(of_meta: str, of_state: str) -> bytes:
    return f"{of_meta}  {_META}\n{of_state}  {_STATE}\n".encode()


def _open(archive: bytes) -> tuple[Meta, bytes]:
    files = _members(archive)
    try:
        meta = msgspec.json.decode(files[_META], type=Meta)
        if not meta.format:
            raise Invalid("this is a snapshot of Nomad, which Steppe cannot read")
        if meta.version > ARCHIVE_VERSION or meta.format > FORMAT:
            raise _newer(meta)
        if files[_SUMS] != _sums(*(hashlib.sha256(files[e]).hexdigest() for e in (_META, _STATE))):
            raise _damaged("its checksums do not match")
    except KeyError as error:
        raise _damaged(f"it has no {error.args[0]}") from None
    except msgspec.DecodeError as error:
        raise _damaged(error) from None
    return meta, files[_STATE]


def _members(archive: bytes) -> dict[str, bytes]:
    try:
        # Read to the very end, so that gzip verifies its own checksum.
        content = gzip.GzipFile(fileobj=io.BytesIO(archive)).read(LARGEST_CONTENT + 1)
        check_size(len(archive), len(content))
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
            files = {
                each.name: tar.extractfile(each) for each in tar if each.type == tarfile.REGTYPE
            }
            return {name: file.read() for name, file in files.items() if file}
    except EOFError:
        raise _damaged("it is truncated") from None
    except (gzip.BadGzipFile, zlib.error, tarfile.TarError) as error:
        raise _damaged(error) from None


def _damaged(cause: object) -> Invalid:
    return Invalid(f"the snapshot is damaged, or is not a snapshot: {cause}")


def _newer(meta: Meta) -> Invalid:
    return Invalid(
        f"the snapshot was written by a newer version of Steppe ({meta.steppe_version}): "
        "upgrade Steppe first"
    )
