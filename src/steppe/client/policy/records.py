"""What a node stores of an allocation: what the servers want, and its own state."""

from typing import Literal, TypeAlias

from msgspec.structs import replace

from steppe.model.allocation import Allocation, Condition
from steppe.model.discovery import CheckStatus, ServiceInstance
from steppe.model.features import MAX_RUN_DURATION, RESTART_TURNS, RUNS, needs
from steppe.model.job import Job, TaskGroup
from steppe.model.network import NetworkStatus
from steppe.model.record import Record
from steppe.model.task import Task
from steppe.model.task_state import TaskEvent, TaskState
from steppe.model.time import Instant
from steppe.protocol.session import Assignment, HealthReport

EVENTS_KEPT = 10

# A task cycles through these. `ended` lasts until the driver has forgotten the launch.
Stage: TypeAlias = Literal["idle", "starting", "running", "ended"]
# Envoy listens for its upstreams from `ready` on, and for callers while `serving`.
ProxyStage: TypeAlias = Literal["starting", "ready", "serving", "draining"]


class DesiredAlloc(Record, frozen=True, kw_only=True):
    """What the servers want of an allocation on this node."""

    allocation: Allocation
    job: Job  # with no other group than the allocation's
    paused: bool = False
    removed: bool = False  # the servers no longer know the allocation

    @classmethod
    def of(cls, assignment: Assignment, job: Job) -> "DesiredAlloc":
        allocation = assignment.allocation
        (group,) = (each for each in job.task_groups if each.name == allocation.task_group)
        return cls(
            allocation=replace(allocation, task_states={}, metrics=None, decisions=()),
            job=replace(job, task_groups=(group,)),
            paused=assignment.paused,
        )

    @property
    def group(self) -> TaskGroup:
        return self.job.task_groups[0]

    def task(self, name: str) -> Task:
        return next(task for task in self.group.tasks if task.name == name)


class Kill(Record, frozen=True, kw_only=True):
    """A request to end a launch. It is stored with that launch, so it is served exactly once."""

    signal_at: Instant
    force_at: Instant | None = None  # fixed when the signal is first sent
    restart: bool = False
    is_failure: bool = False  # it counts as a failure, so the restart policy decides


@needs(RESTART_TURNS)
class RestartRequest(Record, frozen=True, kw_only=True):
    """A restart that waits for its turn among the group's copies."""

    reason: str
    since: Instant


class Rendered(Record, frozen=True, kw_only=True):
    """What one template's file was made from, as digests."""

    data: str = ""  # empty while the file is being replaced
    setting: str = ""  # its source, and the environment that it read
    is_final: bool = False  # nothing that it read is watched
    act_at: Instant | None = None  # when its change mode is due


class ProxyState(Record, frozen=True, kw_only=True):
    """The state of the latest launch of a proxy of the built-in mesh."""

    service_id: str
    address: str = ""
    port: int = 0  # zero if it takes no calls from the mesh
    stage: ProxyStage = "starting"
    since: Instant = 0


@needs(RESTART_TURNS, "restart_request")
@needs(RESTART_TURNS, "lease_ends")
@needs(RUNS, "outputs")
@needs(RUNS, "peak_memory_bytes")
class TaskRecord(Record, frozen=True, kw_only=True):
    """The node's state of one task. `state` is the part that the servers are sent."""

    state: TaskState = TaskState()
    stage: Stage = "idle"
    launch_id: str = ""  # empty while idle
    driver: str = ""  # of that launch: for a proxy, the node may have picked it
    envoy_version: str = ""  # in the name of that launch's image
    address: str = ""  # of that launch, on its driver's own network
    service_env: dict[str, str] = {}  # what its services use of that launch's own variables
    templates: dict[int, Rendered] = {}  # by their place in the task
    proxy: ProxyState | None = None
    kill: Kill | None = None
    restart_request: RestartRequest | None = None
    lease_ends: Instant = 0  # of a credential that this launch may use, and that has been replaced
    start_at: Instant = 0  # the end of its restart delay
    attempts: int = 0  # restarts by policy since `interval_start`
    interval_start: Instant = 0
    oom_kills: int = 0
    outputs: dict[str, str] | None = None  # of batch work, once it is dead
    peak_memory_bytes: int = 0

    @property
    def is_active(self) -> bool:
        """Whether the task may have a process."""
        return self.stage in ("starting", "running")

    @property
    def is_up(self) -> bool:
        """Running, and meant to go on running."""
        return self.stage == "running" and self.kill is None

    @property
    def is_leaving(self) -> bool:
        """Whether a planned restart is about to end its launch."""
        return self.kill is not None and self.kill.restart and not self.kill.is_failure

    @property
    def is_ready(self) -> bool:
        """Whether the tasks that wait for this sidecar may start."""
        return self.is_up and not (self.proxy and self.proxy.stage == "starting")

    @property
    def is_dead(self) -> bool:
        return self.state.state == "dead"

    @property
    def has_succeeded(self) -> bool:
        return self.is_dead and not self.state.failed

    def with_events(self, *events: TaskEvent) -> "TaskRecord":
        kept = (*self.state.events, *events)[-EVENTS_KEPT:]
        return replace(self, state=replace(self.state, events=kept))


@needs(MAX_RUN_DURATION, "cause", "timeout")
class Ending(Record, frozen=True, kw_only=True):
    """Why an allocation's tasks are to stop. There is no way back from it."""

    cause: Literal["stopped", "silence", "failure", "leader", "finished", "timeout"]
    since: Instant
    task: str = ""  # the one that failed, or led


class HealthWatch(Record, frozen=True, kw_only=True):
    """The wait for an allocation to become healthy, in one deployment."""

    deployment_id: str
    since: Instant
    deadline: Instant
    paused_at: Instant | None = None
    verdict: HealthReport | None = None


class CheckState(Record, frozen=True, kw_only=True):
    name: str
    task: str  # empty for a check of the whole group
    is_required: bool  # for the allocation to be healthy
    status: CheckStatus = "pending"
    since: Instant = 0
    failures: int = 0  # in a row, towards the limit of `check_restart`


@needs(RESTART_TURNS, "condition")
@needs(MAX_RUN_DURATION, "began")
@needs(MAX_RUN_DURATION, "timed_out")
@needs(RUNS, "logs_purged")
class AllocState(Record, frozen=True, kw_only=True):
    """How far the node has got with an allocation. Its reports are made from this."""

    sequence: int
    tasks: dict[str, TaskRecord]
    launches: int = 0  # how many there have been, which numbers the next
    directory_used: bool = False  # a task has run in it, so an empty one would not do
    ending: Ending | None = None
    fenced: bool = False  # `stop_on_client_after` has passed
    health: HealthWatch | None = None
    condition: Condition = ""
    network: NetworkStatus | None = None
    loopback: str = "127.0.0.1"  # where its upstreams listen
    checks: dict[str, CheckState] = {}  # by ID
    services: tuple[ServiceInstance, ...] = ()
    unregistered: dict[str, str] = {}  # why, by the ID of the service
    collected: bool = False  # its files are no longer wanted
    began: Instant = 0  # its first launch, if it has a `max_run_duration`
    timed_out: bool = False
    logs_purged: bool = False  # they are not to be kept once it is collected

    @property
    def has_ended(self) -> bool:
        for record in self.tasks.values():  # noqa: SIM110 - every waiter asks, and `all` is slower
            if record.state.state != "dead":
                return False
        return True

    def with_task(self, name: str, record: TaskRecord) -> "AllocState":
        return replace(self, tasks=self.tasks | {name: record})
