"""What one evaluation decided. The server commits it whole, or not at all."""

from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment
from steppe.model.evaluation import Evaluation
from steppe.model.metrics import AllocMetric
from steppe.model.record import Record
from steppe.model.workflow import Workflow


class DesiredUpdates(Record, frozen=True, kw_only=True):
    """One group's changes, as `job plan` counts them."""

    ignore: int = 0
    place: int = 0
    migrate: int = 0
    stop: int = 0
    in_place_update: int = 0
    destructive_update: int = 0
    canary: int = 0
    preemptions: int = 0


class Plan(Record, frozen=True, kw_only=True):
    placed: tuple[Allocation, ...] = ()
    # Edited stored allocations, each once, with the `modify_index` at which it was read. Those that
    # belong to other jobs have been preempted.
    changed: tuple[Allocation, ...] = ()
    deployments: tuple[Deployment, ...] = ()  # opened or cancelled
    follow_ups: tuple[Evaluation, ...] = ()  # new, each with its `wait_until`
    deployment_id: str = ""  # the active deployment, if any

    failed: dict[str, AllocMetric] = {}  # by group: why placement failed
    held_by_quota: str = ""  # the quota's name, if it caused a failure
    queued: dict[str, int] = {}  # by group: how many found no node
    # Some of those are of an earlier version, or would take the room of one that is.
    hinges_on_versions: bool = False
    updates: dict[str, DesiredUpdates] = {}
    lane: str = ""  # in the batch queue, if some of a batch job is not placed
    hold: str = ""  # a clause: why nothing was placed, whatever room there is
    is_like_last: bool = False  # it repeats the placement of a sibling, which costs little
    workflow: Workflow | None = None
    waiting: tuple[str, ...] = ()  # sentences: what is held back, and for what
