"""A job and its task groups, as stored: every default filled in and every merge made."""

from typing import TypeAlias

from msgspec import field

from steppe.model.features import BATCH_QUEUE, DEPENDENCIES, MAX_RUN_DURATION, REDEPLOY, needs
from steppe.model.integrations import Consul
from steppe.model.placement import Affinity, Constraint, Spread
from steppe.model.policies import (
    DisconnectStrategy,
    MigrateStrategy,
    ReschedulePolicy,
    RestartPolicy,
    UpdateStrategy,
)
from steppe.model.policies import ScalingPolicy as ScalingPolicy
from steppe.model.record import Record
from steppe.model.resources import NetworkResource
from steppe.model.service import Service
from steppe.model.task import Task
from steppe.model.time import Duration, Instant
from steppe.model.volume import CSIPluginConfig, VolumeRequest

JobKey: TypeAlias = tuple[str, str]  # namespace, ID


class EphemeralDisk(Record, frozen=True, kw_only=True):
    sticky: bool = False
    size_mb: int = 300
    migrate: bool = False


class Dependency(Record, frozen=True, kw_only=True):
    """A `depends_on` block."""

    job: str = ""  # empty for the job that has the block
    group: str = ""  # empty for all of that job's
    condition: str = ""  # "complete", "healthy" or "finished"; empty for the target's default


@needs(DEPENDENCIES, "depends_on")
@needs(MAX_RUN_DURATION, "max_run_duration")
class TaskGroup(Record, frozen=True, kw_only=True):
    name: str = ""
    count: int = 1
    tasks: tuple[Task, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    update: UpdateStrategy | None = None  # None: no deployments
    migrate: MigrateStrategy | None = None  # only service jobs have one
    restart_policy: RestartPolicy = RestartPolicy()
    reschedule_policy: ReschedulePolicy | None = None  # None in system and sysbatch jobs
    disconnect: DisconnectStrategy | None = None
    scaling: ScalingPolicy | None = None
    ephemeral_disk: EphemeralDisk = EphemeralDisk()
    networks: tuple[NetworkResource, ...] = ()
    services: tuple[Service, ...] = ()
    volumes: dict[str, VolumeRequest] = {}
    consul: Consul | None = None
    shutdown_delay: Duration | None = None
    max_run_duration: Duration | None = None
    depends_on: tuple[Dependency, ...] = ()
    meta: dict[str, str] = {}

    @property
    def csi_plugins(self) -> list[CSIPluginConfig]:
        return [task.csi_plugin_config for task in self.tasks if task.csi_plugin_config]

    @property
    def all_services(self) -> list[Service]:
        """Its own, and those of its tasks."""
        found = list(self.services)
        for task in self.tasks:
            found += task.services
        return found

    @property
    def starts_first(self) -> bool:
        update, migrate = self.update, self.migrate
        return bool((update and update.start_first) or (migrate and migrate.start_first))

    def task(self, name: str) -> Task | None:
        return next((task for task in self.tasks if task.name == name), None)


class PeriodicConfig(Record, frozen=True, kw_only=True):
    enabled: bool = True
    spec: str = ""
    specs: tuple[str, ...] = ()
    spec_type: str = "cron"
    prohibit_overlap: bool = False
    time_zone: str = "UTC"


@needs(BATCH_QUEUE, "max_concurrent")
class ParameterizedJobConfig(Record, frozen=True, kw_only=True):
    payload: str = "optional"  # or "required", "forbidden"
    meta_required: tuple[str, ...] = ()
    meta_optional: tuple[str, ...] = ()
    max_concurrent: int = 0  # zero for no limit


class MultiregionStrategy(Record, frozen=True, kw_only=True):
    max_parallel: int = 0
    on_failure: str = ""


class MultiregionRegion(Record, frozen=True, kw_only=True):
    name: str = ""
    count: int = 1
    datacenters: tuple[str, ...] = ()
    node_pool: str = ""
    meta: dict[str, str] = {}


class Multiregion(Record, frozen=True, kw_only=True):
    strategy: MultiregionStrategy = MultiregionStrategy()
    regions: tuple[MultiregionRegion, ...] = ()


class JobLink(Record, frozen=True, kw_only=True):
    label: str = ""
    url: str = field(default="", name="Url")


class JobUIConfig(Record, frozen=True, kw_only=True):
    description: str = ""
    links: tuple[JobLink, ...] = ()


class JobVersionTag(Record, frozen=True, kw_only=True):
    name: str = ""
    description: str = ""
    tagged_time: Instant = 0


@needs(DEPENDENCIES, "depends_on")
@needs(BATCH_QUEUE, "gang")
@needs(REDEPLOY, "redeploy_time")
class Job(Record, frozen=True, kw_only=True):
    namespace: str = "default"
    id: str = ""
    name: str = ""
    type: str = "service"  # or "batch", "system", "sysbatch"
    priority: int = 50
    region: str = "global"
    datacenters: tuple[str, ...] = ("*",)
    node_pool: str = "default"
    all_at_once: bool = False
    gang: bool = False
    depends_on: tuple[Dependency, ...] = ()  # every group has these beside its own
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    task_groups: tuple[TaskGroup, ...] = ()
    update: UpdateStrategy | None = None  # only stagger and max_parallel; groups have the rest
    multiregion: Multiregion | None = None
    periodic: PeriodicConfig | None = None
    parameterized_job: ParameterizedJobConfig | None = None
    meta: dict[str, str] = {}
    ui: JobUIConfig | None = field(default=None, name="UI")
    consul_namespace: str = ""
    vault_namespace: str = ""
    stop: bool = False

    # Set when the job is the child of a periodic or parameterized one.
    parent_id: str = ""
    dispatched: bool = False
    dispatch_idempotency_token: str = ""
    payload: bytes | None = None

    # Kept by the server.
    nomad_token_id: str = ""
    status: str = ""  # "pending", "running" or "dead"
    status_description: str = ""
    stable: bool = False
    version: int = 0
    version_tag: JobVersionTag | None = None
    submit_time: Instant = 0
    redeploy_time: Instant = (
        0  # of the last `job redeploy`. Allocations from before it are outdated
    )
    create_index: int = 0
    modify_index: int = 0
    job_modify_index: int = 0

    @property
    def key(self) -> JobKey:
        return (self.namespace, self.id)

    @property
    def uses_mesh(self) -> bool:
        return any(service.connect for group in self.task_groups for service in group.services)

    @property
    def is_template(self) -> bool:
        """Whether it is a periodic or parameterized parent, which runs only through child jobs."""
        awaits_dispatch = self.parameterized_job is not None and not self.dispatched
        return awaits_dispatch or self.periodic is not None

    @property
    def is_batch(self) -> bool:
        """Whether its work comes to an end."""
        return self.type in ("batch", "sysbatch")

    @property
    def dependencies(self) -> list[Dependency]:
        """Those of the job and of all its groups."""
        found = list(self.depends_on)
        for group in self.task_groups:
            found += group.depends_on
        return found

    @property
    def has_csi_plugins(self) -> bool:
        return any(group.csi_plugins for group in self.task_groups)

    def predecessors(self) -> dict[str, list[str]]:
        """For each group, those of this job that it depends on."""
        return {
            group.name: [each.group for each in group.depends_on if not each.job]
            for group in self.task_groups
        }

    def group(self, name: str) -> TaskGroup | None:
        return next((group for group in self.task_groups if group.name == name), None)
