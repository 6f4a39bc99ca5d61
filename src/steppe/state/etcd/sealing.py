"""Entries as etcd holds them: packed, compressed and encrypted."""

import asyncio
import hmac
import os
import sys
from collections.abc import Sequence

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from steppe.state.journal import Entry, UnusableJournal
from steppe.state.steps import SLICE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SALT_BYTES = 24
_NONCE = bytes(12)  # each message has a key of its own, so there is no limit to their number
_SMALL_BYTES = 32 * 1024  # less work than a trip to a thread

_decode_slices = msgspec.msgpack.Decoder(list[bytes]).decode
_decode_entries = msgspec.msgpack.Decoder(list[Entry]).decode


class Sealer:
    """A `subject` names a value's place, and the value opens nowhere else."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self.key_id = hmac.digest(key, b"steppe key id", "sha256")[:16].hex()

    def seal(self, plain: bytes, subject: str) -> bytes:
        salt = os.urandom(_SALT_BYTES)
        return salt + self._cipher(salt).encrypt(_NONCE, zstd.compress(plain), subject.encode())

    def open(self, sealed: bytes, subject: str) -> bytes:
        salt, rest = sealed[:_SALT_BYTES], sealed[_SALT_BYTES:]
        try:
            return zstd.decompress(self._cipher(salt).decrypt(_NONCE, rest, subject.encode()))
        except InvalidTag:
            raise damaged(subject) from None

    async def pack(self, entries: Sequence[Entry], subject: str) -> bytes:
        if len(entries) < SLICE and sum(len(each.value or b"") for each in entries) < _SMALL_BYTES:
            return self._pack(entries, subject)
        return await asyncio.to_thread(self._pack, entries, subject)

    async def unpack(self, sealed: bytes, subject: str) -> list[Entry]:
        if len(sealed) < _SMALL_BYTES:
            return self._unpack(sealed, subject)
        return await asyncio.to_thread(self._unpack, sealed, subject)

    def _pack(self, entries: Sequence[Entry], subject: str) -> bytes:
        """In slices, as no other thread runs during a call of the codec."""
        starts = range(0, len(entries), SLICE)
        slices = [msgspec.msgpack.encode(entries[start : start + SLICE]) for start in starts]
        return self.seal(msgspec.msgpack.encode(slices), subject)

    def _unpack(self, sealed: bytes, subject: str) -> list[Entry]:
        slices = _decode_slices(self.open(sealed, subject))
        return [entry for each in slices for entry in _decode_entries(each)]

    def _cipher(self, salt: bytes) -> AESGCM:
        return AESGCM(hmac.digest(self._key, b"steppe message " + salt, "sha256"))


def damaged(subject: str) -> UnusableJournal:
    return UnusableJournal(f"{subject} in etcd is damaged or missing: restore a backup")
