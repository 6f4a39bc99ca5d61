"""How much an agent takes on at once. Past a limit a caller is told so, with nothing done."""

from types import TracebackType

from steppe.api.errors import Overloaded

CONNECTIONS_PER_CLIENT = 100
MAX_CONNECTIONS = 10_000
MAX_WRITES = 1024
MAX_BLOCKING_QUERIES = 4096
MAX_STREAMS = 1024
MAX_SNAPSHOTS = 2
MAX_BODY_MEMORY = 64 * 2**20  # of all large bodies together


class Allowance:
    """As a context manager it takes one unit."""

    def __init__(self, most: int, complaint: str) -> None:
        self.most, self.taken, self._complaint = most, 0, complaint

    def take(self, amount: int) -> None:
        if self.taken + amount > self.most:
            raise Overloaded(f"this agent is overloaded, and did nothing: {self._complaint}")
        self.taken += amount

    def give_back(self, amount: int) -> None:
        self.taken -= amount

    def __enter__(self) -> None:
        self.take(1)

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.give_back(1)


class Load:
    """Nodes' sessions and plain reads draw on none of these, so they always get through."""

    def __init__(self) -> None:
        self.writes = Allowance(
            MAX_WRITES, f"{MAX_WRITES:,} writes are waiting. Try again, with fewer at a time"
        )
        self.blocking_queries = Allowance(
            MAX_BLOCKING_QUERIES,
            f"{MAX_BLOCKING_QUERIES:,} blocking queries are waiting. "
            "Try again, or follow /v1/event/stream instead",
        )
        self.streams = Allowance(
            MAX_STREAMS,
            f"{MAX_STREAMS:,} streams of events, files or commands are open. "
            "Close some, or ask another agent",
        )
        self.snapshots = Allowance(
            MAX_SNAPSHOTS, f"{MAX_SNAPSHOTS} snapshots are under way. Try again when one has ended"
        )
        self.body_bytes = Allowance(
            MAX_BODY_MEMORY,
            f"it holds {MAX_BODY_MEMORY >> 20} MiB of large requests. Try again, one at a time",
        )
