"""A deployment: the rollout of one job version.

The scheduler creates it, and cancels it when the job changes or stops. The rollout controller
updates its counts and deadlines, and marks it successful or failed.
"""

from datetime import datetime
from typing import Literal, TypeAlias

from steppe.model.record import Record
from steppe.model.time import Duration, Instant

DeploymentStatus: TypeAlias = Literal["running", "paused", "successful", "failed", "cancelled"]


class DeploymentState(Record, frozen=True, kw_only=True):
    """One group's part in a rollout."""

    desired_total: int = 0
    desired_canaries: int = 0
    auto_revert: bool = False
    auto_promote: bool = False
    progress_deadline: Duration = 0
    promoted: bool = False
    placed_canaries: tuple[str, ...] = ()
    placed_allocs: int = 0
    healthy_allocs: int = 0
    unhealthy_allocs: int = 0
    require_progress_by: datetime | None = None

    @property
    def awaits_promotion(self) -> bool:
        return self.desired_canaries > 0 and not self.promoted


class Deployment(Record, frozen=True, kw_only=True):
    id: str
    namespace: str
    job_id: str
    job_version: int
    job_modify_index: int
    job_create_index: int
    task_groups: dict[str, DeploymentState]
    status: DeploymentStatus = "running"
    status_description: str = "Deployment is running"
    paused_at: Instant = 0
    create_index: int = 0
    modify_index: int = 0
    create_time: Instant = 0
    modify_time: Instant = 0

    @property
    def job_key(self) -> tuple[str, str]:
        return self.namespace, self.job_id

    @property
    def is_active(self) -> bool:
        return self.status in ("running", "paused")


def running_description(groups: dict[str, DeploymentState]) -> str:
    waiting = [group for group in groups.values() if group.awaits_promotion]
    if not waiting:
        return "Deployment is running"
    if all(group.auto_promote for group in waiting):
        return "Deployment is running pending automatic promotion"
    return "Deployment is running but requires manual promotion"
