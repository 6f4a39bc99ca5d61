"""Limits on the work that an agent accepts at once. A request over a limit gets a 503."""

from types import TracebackType

from steppe.api.errors import Overloaded

CONNECTIONS_PER_CLIENT = 100
MAX_CONNECTIONS = 20_000
MAX_WRITES = 1024
MAX_BLOCKING_QUERIES = 16_384
MAX_STREAMS = 1024
MAX_SNAPSHOTS = 2
MAX_BODY_MEMORY = 64 * 2**20  # of all large bodies together


class LoadLimit:
    """A counter with a maximum, past which `acquire` raises Overloaded. `with` holds one unit."""

    def __init__(self, maximum: int, advice: str) -> None:
        self.maximum, self.used, self._advice = maximum, 0, advice

    def acquire(self, amount: int) -> None:
        if self.used + amount > self.maximum:
            raise Overloaded(f"this agent is overloaded, and did nothing: {self._advice}")
        self.used += amount

    def release(self, amount: int) -> None:
        self.used -= amount

    def __enter__(self) -> None:
        self.acquire(1)

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.release(1)


class LoadLimits:
    """All of an agent's limits. Node sessions and plain reads count against none of them."""

    def __init__(self) -> None:
        self.writes = LoadLimit(
            MAX_WRITES, f"{MAX_WRITES:,} writes are waiting. Try again, with fewer at a time"
        )
        self.blocking_queries = LoadLimit(
            MAX_BLOCKING_QUERIES,
            f"{MAX_BLOCKING_QUERIES:,} blocking queries are waiting. "
            "Try again, or follow /v1/event/stream instead",
        )
        self.streams = LoadLimit(
            MAX_STREAMS,
            f"{MAX_STREAMS:,} streams of events, files or commands are open. "
            "Close some, or ask another agent",
        )
        self.snapshots = LoadLimit(
            MAX_SNAPSHOTS, f"{MAX_SNAPSHOTS} snapshots are under way. Try again when one has ended"
        )
        self.body_bytes = LoadLimit(
            MAX_BODY_MEMORY,
            f"it holds {MAX_BODY_MEMORY >> 20} MiB of large requests. Try again, one at a time",
        )
