"""An allocation: one copy of a task group on one node.

The servers write its desired status, and its node reports its client status. The exception is a
node that stops answering: the servers then mark its allocations `unknown` or `lost`.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, TypeAlias

from msgspec.structs import replace

from steppe.model.allocated import AllocatedResources
from steppe.model.features import DEPENDENCIES, MOVES, RESTART_TURNS, RUNS, needs
from steppe.model.metrics import PlacedMetric
from steppe.model.network import NetworkStatus
from steppe.model.record import Record
from steppe.model.task_state import OUTCOME_UNKNOWN, TaskState
from steppe.model.time import Duration, Instant
from steppe.model.volume import VolumeUse

DesiredStatus: TypeAlias = Literal["run", "stop", "evict"]
ClientStatus: TypeAlias = Literal["pending", "running", "complete", "failed", "lost", "unknown"]
# Its health now, unlike a deployment's verdict. It is "starting" until it has passed for
# `min_healthy_time`. A node of 0.1.0 reports none.
Condition: TypeAlias = Literal["", "failing", "starting", "healthy"]

ENDED: frozenset[ClientStatus] = frozenset({"complete", "failed", "lost"})
DECISIONS_KEPT = 8


@needs(MOVES, "start_first")
@needs(MOVES, "destination")
class DesiredTransition(Record, frozen=True, kw_only=True):
    """Requests to the scheduler, from an operator or a controller."""

    migrate: bool = False  # stop it and place another: a drain, or `alloc stop`
    force_reschedule: bool = False  # replace it, if failed or migrated, whatever the policy says
    no_shutdown_delay: bool = False
    start_first: bool = False  # migrate, but stop it only once the other is healthy
    destination: str = ""  # the node to which a rebalance sends it, when its turn comes

    def ends_work(self, job_type: str) -> bool:
        """Whether it stops for good. Batch work may have had effects, so it does not just move."""
        return job_type == "batch" and self.migrate and not self.force_reschedule


class AllocDeploymentStatus(Record, frozen=True, kw_only=True):
    healthy: bool | None = None
    timestamp: datetime | None = None
    canary: bool = False  # until it is promoted


class RescheduleEvent(Record, frozen=True, kw_only=True):
    reschedule_time: Instant
    prev_alloc_id: str
    prev_node_id: str
    delay: Duration


class RescheduleTracker(Record, frozen=True, kw_only=True):
    events: tuple[RescheduleEvent, ...] = ()


class Decision(Record, frozen=True, kw_only=True):
    time: Instant
    reason: str  # whole sentences, for `job explain`


@needs(RUNS)
class AllocResult(Record, frozen=True, kw_only=True):
    """What the node says of batch work once its last task has ended."""

    outputs: dict[str, str] = {}
    peak_memory_bytes: int = 0
    was_stopped: bool = False  # by the servers, before it came to its own end
    timed_out: bool = False  # `max_run_duration` ended it, and its status is still `complete`


@needs(DEPENDENCIES, "inputs")
@needs(MOVES, "succeeds")
@needs(RUNS, "result")
@needs(RESTART_TURNS, "condition")
@needs(RESTART_TURNS, "restart_asked")
@needs(RESTART_TURNS, "restart_granted")
class Allocation(Record, frozen=True, omit_defaults=True):
    id: str
    namespace: str
    name: str  # job.group[index]
    job_id: str
    task_group: str
    node_id: str
    node_name: str = ""
    eval_id: str = ""
    job_version: int = 0
    # Version numbers restart after a purge, so these two identify the version and the job.
    job_modify_index: int = 0
    job_create_index: int = 0
    allocated_resources: AllocatedResources = AllocatedResources()
    metrics: PlacedMetric | None = None  # copies share it, so its score may name no node
    decisions: tuple[Decision, ...] = ()

    desired_status: DesiredStatus = "run"
    desired_description: str = ""
    desired_transition: DesiredTransition = DesiredTransition()
    deployment_id: str = ""
    deployment_status: AllocDeploymentStatus | None = None
    previous_allocation: str = ""
    next_allocation: str = ""
    succeeds: str = ""  # under `start_first`: the allocation that runs on until this is healthy
    followup_eval_id: str = ""
    reschedule_tracker: RescheduleTracker | None = None
    preempted_allocations: tuple[str, ...] = ()
    preempted_by_allocation: str = ""
    # The mesh services that earlier copies took calls for. It is not healthy until it does too.
    must_serve: tuple[str, ...] = ()
    inputs: dict[str, str] | None = None  # the outputs of the steps that it depends on

    client_status: ClientStatus = "pending"
    client_description: str = ""
    task_states: Mapping[str, TaskState] = {}  # a server holds them packed
    network_status: NetworkStatus | None = None
    result: AllocResult | None = None
    report_sequence: int = 0  # of the newest report, so that a late one changes nothing
    # When its node was declared disconnected or down. Zero again once the node reports on it.
    silent_since: Instant = 0
    # It was `unknown` and its node has reconnected. The scheduler must still choose between it and
    # its replacement.
    returning: bool = False
    condition: Condition = ""
    # When, by its node's clock, it asked for a turn to restart, and the request that was granted.
    restart_asked: Instant = 0
    restart_granted: Instant = 0

    create_index: int = 0
    modify_index: int = 0
    create_time: Instant = 0
    modify_time: Instant = 0

    @property
    def job_key(self) -> tuple[str, str]:
        return self.namespace, self.job_id

    @property
    def index(self) -> int:
        return int(self.name[self.name.rindex("[") + 1 : -1])

    @property
    def volumes(self) -> tuple[VolumeUse, ...]:
        return self.allocated_resources.shared.volumes

    @property
    def is_wanted(self) -> bool:
        return self.desired_status == "run"

    @property
    def has_ended(self) -> bool:
        """Whether its client status is terminal. No later report can change that."""
        return self.client_status in ENDED

    @property
    def is_over(self) -> bool:
        """One that has failed or is lost may still have a task to run, such as a poststop task."""
        return self.has_ended and all(each.state == "dead" for each in self.task_states.values())

    @property
    def is_live(self) -> bool:
        """Whether the scheduler counts its resources. The node keeps them until it is over."""
        return self.desired_status == "run" and self.client_status not in ENDED

    @property
    def is_available(self) -> bool:
        """Whether it is healthy now, and nothing is about to take it out of service."""
        is_healthy = self.condition == "healthy" if self.condition else self.healthy is not False
        is_restarting = bool(self.restart_asked) and self.restart_granted == self.restart_asked
        is_leaving = is_restarting or self.desired_transition.migrate or not self.is_wanted
        return is_healthy and self.client_status == "running" and not is_leaving

    @property
    def awaits_restart(self) -> bool:
        """Whether it has asked for a turn to restart, and has yet to get it."""
        return self.restart_asked not in (0, self.restart_granted) and self.is_live

    @property
    def has_relapsed(self) -> bool:
        """Whether it was judged healthy, and is now failing or being restarted."""
        return self.condition == "failing" and bool(self.healthy)

    @property
    def outcome_is_unknown(self) -> bool:
        """Whether it failed because a task's exit code was lost. Its work may have been done."""
        events = (event for state in self.task_states.values() for event in state.events)
        return any(OUTCOME_UNKNOWN in event.details for event in events)

    @property
    def timed_out(self) -> bool:
        return self.result is not None and self.result.timed_out

    @property
    def is_canary(self) -> bool:
        return self.deployment_status is not None and self.deployment_status.canary

    @property
    def healthy(self) -> bool | None:
        """Its health in a deployment. None until its node has reported one."""
        return self.deployment_status.healthy if self.deployment_status else None

    def because(self, reason: str, now: Instant) -> "Allocation":
        """A copy with one more decision recorded. Old ones are dropped, except the placement."""
        first, later = self.decisions[:1], self.decisions[1:]
        latest = Decision(time=now, reason=reason)
        return replace(self, decisions=(*first, *later[2 - DECISIONS_KEPT :], latest))


def allocation_name(job_id: str, group: str, index: int) -> str:
    return f"{job_id}.{group}[{index}]"
