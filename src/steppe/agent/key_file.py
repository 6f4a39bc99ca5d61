"""The key file: a private file with the key that encrypts the keyring."""

import base64
import contextlib
import os
from pathlib import Path

import msgspec

from steppe.model.errors import Unavailable
from steppe.model.variable import WrappedKey
from steppe.server.security.keyring import KEY_BYTES, UnreadableSecret, unwrap
from steppe.state.journal import Journal
from steppe.supervisor import durable

KEY_FILE = "steppe.key"

_REMEDY = "put back the file that was saved with this server's database"
_CLUSTER_REMEDY = (
    'copy it from another server, or for a new cluster make one with "steppe operator etcd keygen"'
)


def wrapping_key(directory: Path, journal: Journal) -> bytes:
    """Read the key of a server on SQLite. One is created only if the journal has no keyring."""
    path, stored = directory / KEY_FILE, _stored_key(journal)
    try:
        if not stored and not path.exists():
            create(path)
        key = _parse(path, _REMEDY)
    except OSError as error:
        remedy = f": {_REMEDY}" if stored and isinstance(error, FileNotFoundError) else ""
        raise Unavailable(f"cannot use key file {path} ({error.strerror}){remedy}") from None
    if stored:
        try:
            unwrap(stored, key)
        except UnreadableSecret:
            raise Unavailable(f"key file {path} does not open the keyring: {_REMEDY}") from None
    return key


def cluster_key(path: Path) -> bytes:
    """Read the key that servers on etcd share. It encrypts their data there, and the keyring."""
    try:
        return _parse(path, _CLUSTER_REMEDY)
    except OSError as error:
        remedy = f": {_CLUSTER_REMEDY}" if isinstance(error, FileNotFoundError) else ""
        raise Unavailable(f"cannot use key file {path} ({error.strerror}){remedy}") from None


def _stored_key(journal: Journal) -> WrappedKey | None:
    for table, _, value in journal.load():
        if table == "keys" and value:
            with contextlib.suppress(msgspec.DecodeError):  # the store reports this when it loads
                return msgspec.msgpack.decode(value, type=WrappedKey)
    return None


def _parse(path: Path, remedy: str) -> bytes:
    with contextlib.suppress(ValueError):
        if len(key := base64.b64decode(path.read_bytes().decode("utf-8-sig"))) == KEY_BYTES:
            return key
    raise Unavailable(f"key file {path} does not hold {KEY_BYTES} bytes in Base64: {remedy}")


def create(path: Path) -> None:
    """Write a new key, atomically and durably, before anything is encrypted with it."""
    durable.write(path, base64.b64encode(os.urandom(KEY_BYTES)) + b"\n")
