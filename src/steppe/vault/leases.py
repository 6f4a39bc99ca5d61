"""When a token or a lease is to be renewed, and when it is to be replaced."""

from steppe.model.record import Record
from steppe.model.time import SECOND, Duration, Instant

_SHORTEST_PAUSE = SECOND // 2


class VaultLease(Record, frozen=True, kw_only=True):
    """The lifetime of a Vault token or secret."""

    length: Duration  # as first granted
    expires_at: Instant
    due_at: Instant
    is_renewable: bool  # if not, it must be replaced at `due_at`

    @classmethod
    def granted(cls, seconds: int, is_renewable: bool, now: Instant) -> "VaultLease | None":
        """A new lease, or None if it never expires. Take `now` before the request, to be safe."""
        if (length := seconds * SECOND) <= 0:
            return None
        pause = length // 2 if is_renewable else length * 85 // 100
        return cls(
            length=length, expires_at=now + length, due_at=now + pause, is_renewable=is_renewable
        )

    def renewed(self, seconds: int, now: Instant) -> "VaultLease":
        """The lease after a renewal. A shortened one is near its maximum TTL: renew it no more."""
        left = seconds * SECOND
        is_renewable = left >= self.length
        pause = left // 2 if is_renewable else left - self.length // 4
        return VaultLease(
            length=self.length,
            expires_at=now + left,
            due_at=now + max(pause, _SHORTEST_PAUSE),
            is_renewable=is_renewable,
        )
