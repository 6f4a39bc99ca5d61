"""The cluster's state: every table and index, and the queries that span several tables."""

from itertools import chain
from operator import attrgetter
from typing import Any, TypeAlias

from steppe.model.acl import Bootstrap, OneTimeToken, Policy, Role, Token, TokenSecret
from steppe.model.allocation import Allocation
from steppe.model.cluster import Namespace, NodePool, SchedulerConfiguration
from steppe.model.csi import Attachment, AttachmentKey, CsiVolume, SealedVolumeSecrets
from steppe.model.deployment import Deployment
from steppe.model.discovery import ServiceRegistration
from steppe.model.enrolment import ClusterLock, JoinTokenUse
from steppe.model.errors import Conflict
from steppe.model.evaluation import Evaluation
from steppe.model.features import FEATURES, Features, used
from steppe.model.history import History
from steppe.model.host_volume import DynamicHostVolume, StickyClaim
from steppe.model.identity import SigningKey
from steppe.model.ingress import INGRESS_ATTRIBUTE, IngressHost, IngressIssuer
from steppe.model.job import Job, JobKey
from steppe.model.job_status import JobSubmission, JobSummary, PeriodicLaunch, ScalingHistory
from steppe.model.login import AuthMethod, BindingRule, ClientSecret
from steppe.model.mesh import Intention, ServiceName, StoredRoot
from steppe.model.node import Node, NodeCredential
from steppe.model.queue import ActiveChild, Share
from steppe.model.quota import Quota
from steppe.model.release import FORMAT
from steppe.model.run import LogPurge, Run, RunKey
from steppe.model.variable import SealedVariable, VariableLock, WrappedKey
from steppe.model.volume import VolumeKey
from steppe.model.workflow import Workflow
from steppe.state.availability import Availability
from steppe.state.batch_queue import BatchQueue
from steppe.state.classified_allocs import by_index, by_node
from steppe.state.consumption import QuotaConsumption
from steppe.state.dependants import Dependants
from steppe.state.deployment_counts import DeploymentCounts
from steppe.state.draining_allocs import DrainingAllocs
from steppe.state.on_demand import OnDemandIndex
from steppe.state.sorted_keys import SortedKeys
from steppe.state.table import Index, Table
from steppe.state.usage import NodeUsageIndex
from steppe.state.volume_users import VolumeUsers

VersionKey: TypeAlias = tuple[str, str, int]  # namespace, job ID, job modify index

_id = attrgetter("id")
_key = attrgetter("key")
_name = attrgetter("name")
_node = attrgetter("node_id")
_accessor = attrgetter("accessor_id")
_job = attrgetter("namespace", "job_id")
_version = attrgetter("namespace", "job_id", "job_modify_index")


def _parent(record: Job | Run | ActiveChild) -> JobKey | None:
    return (record.namespace, record.parent_id) if record.parent_id else None


def _idempotency(job: Job) -> tuple[str, str, str] | None:
    token = job.dispatch_idempotency_token
    return (job.namespace, job.parent_id, token) if token else None


def _has_ingress(job: Job) -> JobKey | None:
    services = () if job.is_batch else (s for each in job.task_groups for s in each.all_services)
    return job.key if any(each.ingress for each in services) else None


def _awaits_turn(allocation: Allocation) -> JobKey | None:
    return allocation.job_key if allocation.restart_asked and allocation.awaits_restart else None


def _awaits_move(allocation: Allocation) -> JobKey | None:
    transition = allocation.desired_transition
    is_open = transition.destination and not transition.migrate
    return allocation.job_key if is_open and allocation.is_live else None


class State:
    """The cluster's records, in memory. Read them freely, and change them only in a transaction.

    A table's name is part of the stored format. A row in `steppe.server.kinds.catalog` gives a
    table events and search.
    """

    def __init__(self) -> None:
        self.index = 0  # of the last commit
        self.format = FORMAT  # the storage format that the journal is in
        self.disabled_features: Features = frozenset()  # those that need a newer format

        self.jobs: Table[JobKey, Job] = Table("jobs", Job, attrgetter("namespace", "id"))
        # Includes the current version. A purged job's versions stay while allocations use them.
        self.job_versions: Table[VersionKey, Job] = Table(
            "job_versions", Job, attrgetter("namespace", "id", "job_modify_index")
        )
        self.submissions: Table[VersionKey, JobSubmission] = Table(
            "submissions", JobSubmission, _version
        )
        self.summaries: Table[JobKey, JobSummary] = Table("summaries", JobSummary, _job)
        self.scaling: Table[JobKey, ScalingHistory] = Table("scaling", ScalingHistory, _job)
        self.launches: Table[JobKey, PeriodicLaunch] = Table("launches", PeriodicLaunch, _job)
        self.evaluations: Table[str, Evaluation] = Table("evaluations", Evaluation, _id)
        self.allocations: Table[str, Allocation] = Table("allocations", Allocation, _id)
        self.deployments: Table[str, Deployment] = Table("deployments", Deployment, _id)
        self.nodes: Table[str, Node] = Table("nodes", Node, _id)
        self.credentials: Table[str, NodeCredential] = Table(
            "credentials", NodeCredential, attrgetter("node_id")
        )
        self.node_pools: Table[str, NodePool] = Table("node_pools", NodePool, _name)
        self.namespaces: Table[str, Namespace] = Table("namespaces", Namespace, _name)
        self.settings: Table[str, SchedulerConfiguration] = Table(
            "settings", SchedulerConfiguration, lambda _: "scheduler"
        )
        self.registrations: Table[str, ServiceRegistration] = Table(
            "registrations", ServiceRegistration, _id
        )
        self.variables: Table[tuple[str, str], SealedVariable] = Table(
            "variables", SealedVariable, attrgetter("namespace", "path")
        )
        self.keys: Table[str, WrappedKey] = Table("keys", WrappedKey, _id)
        self.signing_keys: Table[str, SigningKey] = Table("signing_keys", SigningKey, _id)
        self.quotas: Table[str, Quota] = Table("quotas", Quota, _name)
        self.policies: Table[str, Policy] = Table("policies", Policy, _name)
        self.roles: Table[str, Role] = Table("roles", Role, _id)
        self.tokens: Table[str, Token] = Table("tokens", Token, _accessor)
        self.token_secrets: Table[str, TokenSecret] = Table("token_secrets", TokenSecret, _accessor)
        self.one_time_tokens: Table[str, OneTimeToken] = Table(
            "one_time_tokens", OneTimeToken, attrgetter("digest")
        )
        self.bootstraps: Table[str, Bootstrap] = Table("bootstraps", Bootstrap, lambda _: "acl")
        self.auth_methods: Table[str, AuthMethod] = Table("auth_methods", AuthMethod, _name)
        self.client_secrets: Table[str, ClientSecret] = Table(
            "client_secrets", ClientSecret, attrgetter("method")
        )
        self.binding_rules: Table[str, BindingRule] = Table("binding_rules", BindingRule, _id)
        self.mesh_roots: Table[str, StoredRoot] = Table("mesh_roots", StoredRoot, _id)
        self.intentions: Table[tuple[ServiceName, ServiceName], Intention] = Table(
            "intentions", Intention, attrgetter("source", "destination")
        )
        self.histories: Table[str, History] = Table("histories", History, lambda _: "cluster")
        self.locks: Table[str, ClusterLock] = Table("locks", ClusterLock, lambda _: "cluster")
        self.join_token_uses: Table[str, JoinTokenUse] = Table("join_token_uses", JoinTokenUse, _id)
        self.variable_locks: Table[tuple[str, str], VariableLock] = Table(
            "variable_locks", VariableLock, _key
        )
        self.host_volumes: Table[str, DynamicHostVolume] = Table(
            "host_volumes", DynamicHostVolume, _id
        )
        self.sticky_claims: Table[str, StickyClaim] = Table("sticky_claims", StickyClaim, _id)
        self.csi_volumes: Table[VolumeKey, CsiVolume] = Table("csi_volumes", CsiVolume, _key)
        self.csi_secrets: Table[VolumeKey, SealedVolumeSecrets] = Table(
            "csi_secrets", SealedVolumeSecrets, attrgetter("namespace", "id")
        )
        self.attachments: Table[AttachmentKey, Attachment] = Table("attachments", Attachment, _key)
        self.workflows: Table[JobKey, Workflow] = Table("workflows", Workflow, _job)
        self.active_children: Table[JobKey, ActiveChild] = Table(
            "active_children", ActiveChild, _job
        )
        self.shares: Table[str, Share] = Table("shares", Share, attrgetter("namespace"))
        self.runs: Table[RunKey, Run] = Table("runs", Run, _key)
        self.log_purges: Table[str, LogPurge] = Table("log_purges", LogPurge, _node)
        self.ingress_hosts: Table[str, IngressHost] = Table(
            "ingress_hosts", IngressHost, attrgetter("host")
        )
        self.ingress_issuers: Table[str, IngressIssuer] = Table(
            "ingress_issuers", IngressIssuer, _id
        )
        self.tables: dict[str, Table[Any, Any]] = {
            table.name: table for table in vars(self).values() if isinstance(table, Table)
        }

        self.versions_of_job: Index[JobKey, Job] = Index(self.job_versions, _key)
        self.children_of_job: Index[JobKey, Job] = Index(self.jobs, _parent)
        self.children_by_token: Index[tuple[str, str, str], Job] = Index(self.jobs, _idempotency)
        self.active_children_of: Index[JobKey, ActiveChild] = Index(self.active_children, _parent)
        self.runs_of_job: Index[JobKey, Run] = Index(self.runs, _job)
        self.runs_of_children: Index[JobKey, Run] = Index(self.runs, _parent)
        self.jobs_of_type: Index[str, Job] = Index(self.jobs, attrgetter("type"))
        self.evaluations_of_job: Index[JobKey, Evaluation] = Index(self.evaluations, _job)
        self.pending_evaluations: Index[JobKey, Evaluation] = Index(
            self.evaluations, lambda each: each.job_key if each.status == "pending" else None
        )
        self.blocked_evaluations: Index[JobKey, Evaluation] = Index(
            self.evaluations, lambda each: each.job_key if each.status == "blocked" else None
        )
        self.allocations_of_job: Index[JobKey, Allocation] = Index(self.allocations, _job)
        self.allocations_on_node: Index[str, Allocation] = Index(self.allocations, _node)
        self.restart_requests: Index[JobKey, Allocation] = Index(self.allocations, _awaits_turn)
        self.planned_moves: Index[JobKey, Allocation] = Index(self.allocations, _awaits_move)
        self.deployments_of_job: Index[JobKey, Deployment] = Index(self.deployments, _job)
        self.draining_nodes: Index[bool, Node] = Index(self.nodes, lambda node: node.drain or None)
        self.instances_of_service: Index[tuple[str, str], ServiceRegistration] = Index(
            self.registrations, attrgetter("namespace", "service_name")
        )
        self.instances_by_dns_name: Index[tuple[str, str], ServiceRegistration] = Index(
            self.registrations, lambda each: (each.namespace.lower(), each.service_name.lower())
        )
        self.instances_of_allocation: Index[str, ServiceRegistration] = Index(
            self.registrations, attrgetter("alloc_id")
        )
        self.credentials_by_digest: Index[bytes, NodeCredential] = Index(
            self.credentials, attrgetter("secret_digest")
        )
        self.token_secrets_by_digest: Index[bytes, TokenSecret] = Index(
            self.token_secrets, attrgetter("digest")
        )
        self.one_time_tokens_of: Index[str, OneTimeToken] = Index(self.one_time_tokens, _accessor)
        self.roles_by_name: Index[str, Role] = Index(self.roles, _name)
        self.intentions_into: Index[str, Intention] = Index(
            self.intentions, attrgetter("destination.namespace")
        )
        self.host_volumes_named: Index[tuple[str, str], DynamicHostVolume] = Index(
            self.host_volumes, attrgetter("namespace", "name")
        )
        self.host_volumes_on_node: Index[str, DynamicHostVolume] = Index(self.host_volumes, _node)
        self.sticky_claims_of_job: Index[JobKey, StickyClaim] = Index(self.sticky_claims, _job)
        self.attachments_of_volume: Index[VolumeKey, Attachment] = Index(
            self.attachments, attrgetter("volume_key")
        )
        self.attachments_on_node: Index[str, Attachment] = Index(self.attachments, _node)
        self.nodes_with_controllers: Index[bool, Node] = Index(
            self.nodes, lambda node: bool(node.csi_controller_plugins) or None
        )
        self.versions_with_ingress: Index[JobKey, Job] = Index(self.job_versions, _has_ingress)
        self.versions_in_mesh: Index[JobKey, Job] = Index(
            self.job_versions, lambda job: job.key if job.uses_mesh else None
        )
        self.ingress_nodes: Index[bool, Node] = Index(
            self.nodes, lambda node: INGRESS_ATTRIBUTE in node.attributes or None
        )
        self.variables_by_path = SortedKeys(self.variables)
        self.queue = BatchQueue(self.evaluations)
        self.dependants = Dependants(self.workflows)
        self.volume_users = VolumeUsers(self.allocations)
        self.usage = NodeUsageIndex(self.nodes, self.allocations)
        of_job = self.allocations, _job, self.allocations_of_job.__getitem__
        self.classified_allocs = OnDemandIndex(*of_job, by_index)
        self.classified_system_allocs = OnDemandIndex(*of_job, by_node)
        self.deployment_counts = OnDemandIndex(*of_job, DeploymentCounts)
        self.availability = OnDemandIndex(*of_job, Availability)
        self.draining_allocs = DrainingAllocs(
            self.nodes, self.allocations, self.allocations_on_node
        )
        self.consumption = QuotaConsumption(self.namespaces, self.allocations, self.variables)

    def use_format(self, stored: int) -> None:
        """Note the journal's storage format, and disable the features that need a newer one."""
        self.format = stored
        self.disabled_features = frozenset(each for each in FEATURES if each.format > stored)

    def check_storable(self, record: object) -> None:
        """Raise Conflict if the record uses a feature that an older server would drop from it."""
        for feature in used(record, self.disabled_features):
            raise Conflict(
                f'this needs the feature "{feature.name}", which is off until every server has '
                'been upgraded: see "steppe operator upgrade status"'
            )

    @property
    def scheduler_configuration(self) -> SchedulerConfiguration:
        return self.settings.get("scheduler") or SchedulerConfiguration()

    @property
    def history_record(self) -> History | None:
        return self.histories.get("cluster")

    @property
    def lock(self) -> ClusterLock | None:
        return self.locks.get("cluster")

    @property
    def loss(self) -> str:
        """The evidence that state was lost, if any. Nothing is then scheduled or stopped."""
        return history.loss if (history := self.history_record) else ""

    def is_ingress_node(self, node_id: str) -> bool:
        node = self.nodes.get(node_id)
        return node is not None and INGRESS_ATTRIBUTE in node.attributes

    def quota_of(self, namespace: str) -> Quota | None:
        found = self.namespaces.get(namespace)
        return self.quotas.get(found.quota) if found else None

    def serves_nobody(self, allocation: Allocation) -> bool:
        """Whether taking it out of service costs nothing. A failing copy may still take calls."""
        if not allocation.condition:
            return allocation.client_status == "pending" or allocation.healthy is False
        instances = self.instances_of_allocation[allocation.id]
        return allocation.condition == "failing" and all(e.health != "passing" for e in instances)

    def job_of(self, allocation: Allocation) -> Job:
        """The job version that the allocation runs."""
        return self.job_versions[_version(allocation)]

    def history(self, job: Job) -> list[Job]:
        """The job's versions, newest first, without those of a purged job of the same name."""
        own = (v for v in self.versions_of_job[job.key] if v.create_index == job.create_index)
        return sorted(own, key=attrgetter("version"), reverse=True)

    def workflow_of(self, job: Job) -> Workflow | None:
        """That of this version, once the scheduler has seen it."""
        found = self.workflows.get(job.key)
        return found if found and found.job_modify_index == job.job_modify_index else None

    def awaits_dependency(self, job: Job, group: str = "") -> bool:
        """Whether the group, or else any group, is waiting to start."""
        if not ((workflow := self.workflow_of(job)) and workflow.waits_for):
            return False
        if not (found := job.group(group)):
            return True
        return bool(job.depends_on or found.depends_on) and group not in workflow.gates

    def latest_run(self, key: JobKey) -> Run | None:
        """The run of the job, or of any child of it, that ended last."""
        runs = chain(self.runs_of_job[key], self.runs_of_children[key])
        return max(runs, key=attrgetter("create_index", "job_create_index"), default=None)

    def latest_deployment(self, key: JobKey) -> Deployment | None:
        return max(self.deployments_of_job[key], key=attrgetter("create_index"), default=None)

    def current_deployment(self, job: Job) -> Deployment | None:
        """The job's latest rollout, ended or not, if it is of this version."""
        latest = self.latest_deployment(job.key)
        return latest if latest and latest.job_modify_index == job.job_modify_index else None

    def active_deployment(self, key: JobKey) -> Deployment | None:
        """The job's rollout that has not ended. One of a purged job with this ID does not count."""
        latest, job = self.latest_deployment(key), self.jobs.get(key)
        is_own = latest and job and latest.job_create_index == job.create_index
        return latest if latest and is_own and latest.is_active else None
