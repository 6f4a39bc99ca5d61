"""The session that a node holds with a server.

The node dials, and opens with `Hello`. The server stores the node and its full report in one
commit, answers `Welcome`, and sends a complete `Assignments`. From then on each side sends what
has changed. A lost message costs a reconnection and nothing more.

A node that reconnects first tries `Resume`, which has a digest in place of its reports. Unless the
server has stored exactly those, it asks for a `Hello`.

`Hello` and `Welcome` say which release sent them, and each side then sends only what the other
has announced: see `steppe.model.features`.
"""

import hashlib
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import asdict, replace

from steppe.model.allocation import Allocation, AllocResult, ClientStatus, Condition
from steppe.model.discovery import ServiceInstance
from steppe.model.features import HISTORY, RESTART_TURNS, RESUMPTION, RUNS, needs
from steppe.model.history import Position
from steppe.model.job import Job
from steppe.model.network import NetworkStatus
from steppe.model.node import Fingerprint
from steppe.model.record import Record
from steppe.model.release import Release
from steppe.model.task_state import TaskState
from steppe.model.time import Duration, Instant
from steppe.protocol.calls import Call
from steppe.protocol.channel import Channel
from steppe.protocol.lookups import Found, Watch


class HealthReport(Record, frozen=True, kw_only=True):
    """A service allocation's health, as judged by its `update` block, or else by `migrate`."""

    deployment_id: str  # the allocation's when it was judged; empty if it had none
    healthy: bool
    time: datetime


@needs(RESTART_TURNS, "condition")
@needs(RESTART_TURNS, "restart_asked")
@needs(HISTORY, "was_stopped")
@needs(RUNS, "result")
class AllocReport(Record, frozen=True, kw_only=True):
    """All that a node knows of an allocation. It is stored first, unless the disk is full."""

    id: str
    # Rises with every change, across restarts. A node that has no record of an allocation
    # carries on from the `report_sequence` of its assignment.
    sequence: int
    client_status: ClientStatus  # never `unknown`; `lost` if the node stopped it for silence
    client_description: str = ""
    task_states: dict[str, TaskState] = {}
    health: HealthReport | None = None
    network: NetworkStatus | None = None
    services: tuple[ServiceInstance, ...] = ()  # all that are to be registered now
    condition: Condition = ""
    restart_asked: Instant = 0
    was_stopped: bool = False  # it has ended because the servers said so
    result: AllocResult | None = None


@needs(HISTORY, "obeyed")
@needs(HISTORY, "has_strays")
class Hello(Record, frozen=True, kw_only=True, tag="Hello"):
    """Opens a session. The node checks its tasks first, so that the reports are current.

    The servers use them to choose between a reconnected allocation and its replacement.
    """

    node: Fingerprint
    secret: str
    region: str
    reports: tuple[AllocReport, ...]  # of every allocation that the node has a record of
    release: Release = Release()
    obeyed: Position | None = None  # of the last `Assignments`
    has_strays: bool = False  # it has lost its store, and found tasks of its earlier life


@needs(RESUMPTION)
class Resume(Hello, frozen=True, kw_only=True, tag="Resume"):
    """A `Hello` without reports, from a node that has applied all assignments up to `obeyed`."""

    digest: bytes  # from `digest_of`

    @classmethod
    def of(cls, hello: Hello) -> "Resume":
        digest = digest_of({each.id: each.sequence for each in hello.reports})
        return cls(**asdict(replace(hello, reports=())), digest=digest)


def digest_of(sequences: dict[str, int]) -> bytes:
    """Of the report sequence of each allocation on a node, by its ID."""
    return hashlib.sha256(msgspec.msgpack.encode(sequences, order="sorted")).digest()


@needs(RESUMPTION)
class HelloWanted(Record, frozen=True, kw_only=True, tag="HelloWanted"):
    """The server's answer to a `Resume` that does not match its state."""


class Reports(Record, frozen=True, kw_only=True, tag="Reports"):
    """Allocations that have changed. It is not acknowledged: the next `Hello` repeats them all."""

    reports: tuple[AllocReport, ...]


class NodeChanged(Record, frozen=True, kw_only=True, tag="NodeChanged"):
    node: Fingerprint


class Heartbeat(Record, frozen=True, kw_only=True, tag="Heartbeat"):
    """Sent by the node at the interval in `Welcome`, and echoed by the server.

    For `stop_on_client_after`, silence begins with the first unanswered heartbeat or the end of
    the session. That is before the servers give up on the node, and they count from then.
    """

    eligible: bool = True  # in the echo: whether the node may be given new work, for its metrics


@needs(HISTORY, "loss")
class Welcome(Record, frozen=True, kw_only=True, tag="Welcome"):
    """The server's answer to an accepted `Hello`."""

    heartbeat_interval: Duration
    patience: Duration  # dial again after hearing nothing for this long
    acl_enabled: bool = False
    default_identities: tuple[str, ...] = ()  # those that the servers give to jobs that name none
    peers: tuple[str, ...] = ()  # the RPC addresses of the servers, where several share the state
    release: Release = Release()  # with the features and the format that the cluster has now
    loss: str = ""  # if the servers have lost state. No assignment or lookup's answer then follows


class Peers(Record, frozen=True, kw_only=True, tag="Peers"):
    """A server has joined or been forgotten since `Welcome`."""

    addresses: tuple[str, ...]


class Rejected(Record, frozen=True, kw_only=True, tag="Rejected"):
    reason: str


class Assignment(Record, frozen=True, kw_only=True):
    """An allocation for the node, without its bulky metrics and decisions.

    It has task states only if the node has reported them, and has no record of it any more.
    """

    allocation: Allocation  # to be run only while `is_live`
    paused: bool = False  # its deployment is paused, which suspends its healthy deadline


@needs(HISTORY, "position")
@needs(RESUMPTION, "resumes")
class Assignments(Record, frozen=True, kw_only=True, tag="Assignments"):
    """The node's allocations: all of them if `complete`, and otherwise those that changed.

    The node stops and deletes an allocation that is `removed`, or missing from a complete set.
    """

    complete: bool
    assigned: tuple[Assignment, ...]
    jobs: tuple[Job, ...]  # those of `assigned`: match on namespace, ID and `job_modify_index`
    removed: tuple[str, ...] = ()
    position: Position | None = None  # of the state that this, and all sent before it, came from
    resumes: bool = False  # the first after a `Resume`: it has what has changed since `obeyed`


class CallRequest(Record, frozen=True, kw_only=True, tag="CallRequest"):
    """Asks the node to dial again with this ticket, and to answer the call there."""

    ticket: str
    call: Call


class AllocationHeader(Record, frozen=True, kw_only=True):
    """The few fields of an assigned allocation that every release can read."""

    id: str
    desired_status: str = "run"
    client_status: str = "pending"
    report_sequence: int = 0


class UnreadableMessage(NamedTuple):
    """Never sent. A session's channel gives it in place of a message that it cannot decode."""

    cause: str
    rest: Any = None  # the message without its unreadable parts, if that can be had
    allocations: tuple[AllocationHeader, ...] = ()  # those whose assignment is not in `rest`


FromNode: TypeAlias = Hello | Resume | Reports | NodeChanged | Heartbeat | Watch
FromServer: TypeAlias = (
    Welcome | HelloWanted | Peers | Rejected | Assignments | Heartbeat | CallRequest | Found
)

NodeSession: TypeAlias = Channel[FromServer | UnreadableMessage, FromNode]  # the node's end
ServerSession: TypeAlias = Channel[FromNode | UnreadableMessage, FromServer]  # the server's end
