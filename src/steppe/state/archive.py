"""The file format of a snapshot: a gzipped tar of `meta.json`, `state.bin` and `SHA256SUMS`.

Nomad's snapshots have the same members, so its CLI can save and restore ours. The records inside
are Steppe's own.
"""

import contextlib
import gzip
import hashlib
import io
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec

from steppe import __version__
from steppe.model.allocation import Allocation
from steppe.model.errors import Invalid
from steppe.model.job import Job
from steppe.model.record import Record
from steppe.model.release import FORMAT
from steppe.model.task_state import encode_record
from steppe.model.time import Instant
from steppe.state.interning import JobInterner, decode_allocation
from steppe.state.migrations import convert_batch
from steppe.state.tables import State

ARCHIVE_VERSION = 1
LARGEST_ARCHIVE = 2**30
LARGEST_CONTENT = 8 * 2**30  # the most that a plain tar header can state

_META, _STATE, _SUMS = "meta.json", "state.bin", "SHA256SUMS"
_MAP, _ARRAY = b"\xdf", b"\xdd"  # MessagePack markers, each followed by a four-byte length
# How many bytes of length follow each marker of a string, binary data, an array or a map.
_WIDTHS = {0xD9: 1, 0xDA: 2, 0xC4: 1, 0xC5: 2, 0xC6: 4, 0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}
_CHUNK_BYTES = 2**20  # far more than `meta.json` takes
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
            f"the snapshot is larger than the limit of {LARGEST_ARCHIVE >> 30} GiB, "
            f"or of {LARGEST_CONTENT >> 30} GiB unpacked"
        )


def verify(archive: bytes) -> Meta:
    """Check a snapshot file without decoding its records. Raises Invalid."""
    digests: dict[str, str] = {}
    texts: dict[str, bytes] = {}
    with _reading(archive) as tar:
        for member in _members(tar):
            digest = hashlib.sha256()
            for start in range(0, member.size, _CHUNK_BYTES):
                digest.update(chunk := _read(tar, min(_CHUNK_BYTES, member.size - start)))
                if member.name in (_META, _SUMS):
                    texts[member.name] = chunk
            if member.name in (_META, _STATE):
                digests.setdefault(member.name, digest.hexdigest())
        while tar.read(_CHUNK_BYTES):  # at the very end, gzip verifies its own checksum
            check_size(len(archive), tar.tell())
        try:
            meta = msgspec.json.decode(texts[_META], type=Meta)
            if not meta.format:
                raise Invalid("this is a snapshot of Nomad, which Steppe cannot read")
            if meta.version > ARCHIVE_VERSION or meta.format > FORMAT:
                raise _newer(meta)
            if texts[_SUMS] != _sums(digests[_META], digests[_STATE]):
                raise _damaged("its checksums do not match")
        except KeyError as error:
            raise _damaged(f"it has no {error.args[0]}") from None
    return meta


def unpack(archive: bytes) -> Snapshot:
    """Decode a snapshot file. A table that it lacks comes back empty. Raises Invalid."""
    meta, known, interner = verify(archive), State().tables, JobInterner()
    tables: dict[str, list[Record]] = {name: [] for name in known}
    with _reading(archive) as tar:
        next(each for each in _members(tar) if each.name == _STATE)
        for name, batch in _batches(tar):
            if name not in known:
                raise _newer(meta)
            current = convert_batch(name, batch, meta.format, FORMAT)
            for each in msgspec.msgpack.decode(current, type=list[msgspec.Raw]):
                tables[name].append(_record(known[name].kind, bytes(each), interner))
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


def _sums(of_meta: str, of_state: str) -> bytes:
    return f"{of_meta}  {_META}\n{of_state}  {_STATE}\n".encode()


@contextlib.contextmanager
def _reading(archive: bytes) -> Iterator[gzip.GzipFile]:
    """The tar file, as a stream: it may be several times as large as the state in memory."""
    check_size(len(archive))
    try:
        yield gzip.GzipFile(fileobj=io.BytesIO(archive))
    except EOFError:
        raise _damaged("it is truncated") from None
    except (gzip.BadGzipFile, zlib.error, tarfile.TarError, msgspec.DecodeError) as error:
        raise _damaged(error) from None


def _members(tar: gzip.GzipFile) -> Iterator[tarfile.TarInfo]:
    """Each is yielded at the start of its data. `tarfile` would read an extended header whole."""
    while any(header := _read(tar, tarfile.BLOCKSIZE)):
        member = tarfile.TarInfo.frombuf(header, "utf-8", "replace")
        if member.size < 0:
            raise _damaged(f"{member.name} has a negative size")
        check_size(0, end := tar.tell() + member.size + -member.size % tarfile.BLOCKSIZE)
        if member.isreg():
            yield member
        tar.seek(end)


def _batches(tar: gzip.GzipFile) -> Iterator[tuple[str, bytes]]:
    """Read what `_pieces` wrote."""

    def length() -> int:
        if (marker := _read(tar, 1)[0]) in _WIDTHS:
            return int.from_bytes(_read(tar, _WIDTHS[marker]))
        return marker % (32 if marker >= 0xA0 else 16)  # a short length is part of the marker

    for _ in range(length()):
        name = _read(tar, length()).decode(errors="replace")
        for _ in range(length()):
            yield name, _read(tar, length())


def _read(tar: gzip.GzipFile, size: int) -> bytes:
    if len(data := tar.read(size)) < size:
        raise EOFError
    return data


def _record(kind: type[Record], data: bytes, interner: JobInterner) -> Record:
    """It shares its parts with others, as one from the journal does."""
    if kind is Allocation:
        allocation = decode_allocation("", data)
        list(allocation.task_states)  # they stay packed, so this is their only check
        return allocation
    record = msgspec.msgpack.decode(data, type=kind)
    return interner.intern(record, None) if isinstance(record, Job) else record


def _damaged(cause: object) -> Invalid:
    return Invalid(f"the snapshot is damaged, or is not a snapshot: {cause}")


def _newer(meta: Meta) -> Invalid:
    return Invalid(
        f"the snapshot was written by a newer version of Steppe ({meta.steppe_version}): "
        "upgrade Steppe first"
    )
