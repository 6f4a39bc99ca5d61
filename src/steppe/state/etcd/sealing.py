"""Encryption of the values that Steppe stores in etcd."""

import hmac
import os

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from steppe.state.journal import UnusableJournal

_SALT_BYTES = 24
_NONCE = bytes(12)  # safe as a constant, because each message has a key of its own


class Sealer:
    """Encrypts with AES-GCM. A `subject` names a value's place, and it decrypts nowhere else."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self.key_id = hmac.digest(key, b"steppe key id", "sha256")[:16].hex()

    def seal(self, plain: bytes, subject: str) -> bytes:
        salt = os.urandom(_SALT_BYTES)
        return salt + self._cipher(salt).encrypt(_NONCE, plain, subject.encode())

    def open(self, sealed: bytes, subject: str) -> bytes:
        salt, rest = sealed[:_SALT_BYTES], sealed[_SALT_BYTES:]
        try:
            return self._cipher(salt).decrypt(_NONCE, rest, subject.encode())
        except InvalidTag:
            raise damaged(subject) from None

    def seal_pieces(self, pieces: list[bytes], subject: str) -> bytes:
        return self.seal(msgspec.msgpack.encode(pieces), subject)

    def open_pieces(self, sealed: bytes, subject: str) -> list[bytes]:
        return msgspec.msgpack.decode(self.open(sealed, subject), type=list[bytes])

    def _cipher(self, salt: bytes) -> AESGCM:
        return AESGCM(hmac.digest(self._key, b"steppe message " + salt, "sha256"))


def damaged(subject: str) -> UnusableJournal:
    return UnusableJournal(f"{subject} in etcd is damaged or missing: restore a backup")
