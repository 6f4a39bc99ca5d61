"""Variables: small maps of secrets or settings, by namespace and path."""

from steppe.model.record import Record
from steppe.model.time import Instant


class VariableMetadata(Record, frozen=True, kw_only=True):
    namespace: str = ""
    path: str = ""
    create_index: int = 0
    modify_index: int = 0
    create_time: Instant = 0
    modify_time: Instant = 0


class Variable(VariableMetadata, frozen=True, kw_only=True):
    """A decrypted variable. Only `SealedVariable` is ever stored."""

    items: dict[str, str] = {}

    def __repr__(self) -> str:
        """Omits the values, in case it is logged."""
        return f"Variable({self.path}@{self.namespace}, index {self.modify_index})"


class SealedVariable(VariableMetadata, frozen=True, kw_only=True):
    key_id: str
    ciphertext: bytes


class WrappedKey(Record, frozen=True, kw_only=True):
    """One key of the keyring, encrypted under a key that is not in the state."""

    id: str
    wrapped: bytes
    create_index: int = 0
    modify_index: int = 0
    create_time: Instant = 0
    modify_time: Instant = 0
