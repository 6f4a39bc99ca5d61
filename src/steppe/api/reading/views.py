"""Records as the API shows them: stubs for lists, and allocations joined with their jobs."""

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict, replace

from steppe.api.reading.task_views import task_state_views
from steppe.model.allocated import AllocatedPort, AllocatedResources, AllocatedShared
from steppe.model.allocation import (
    Allocation,
    AllocDeploymentStatus,
    DesiredTransition,
    RescheduleTracker,
)
from steppe.model.job import Job, Multiregion
from steppe.model.job_status import JobSummary
from steppe.model.metrics import AllocMetric
from steppe.model.network import NetworkStatus
from steppe.model.node import DrainMetadata, DriverInfo, Node, NodeResources, ReservedResources
from steppe.model.record import Record
from steppe.model.resources import NetworkResource, Port, Resources
from steppe.model.run import Outcome
from steppe.model.task_state import TaskState
from steppe.model.time import Instant
from steppe.state.outcomes import outcome
from steppe.state.tables import State


class NodeView(Node, frozen=True, kw_only=True):
    tls_enabled: bool  # Nomad's CLI dials a node itself, with the token, and in clear if false
    secret_id: str = ""  # never given, but clients expect the field


class JobStub(Record, frozen=True, kw_only=True):
    id: str
    parent_id: str
    name: str
    namespace: str
    datacenters: tuple[str, ...]
    node_pool: str
    multiregion: Multiregion | None
    type: str
    priority: int
    periodic: bool
    parameterized_job: bool
    stop: bool
    status: str
    status_description: str
    outcome: Outcome | UnsetType  # of a batch job that has ended
    job_summary: JobSummary | None  # None if the job was purged while a long list was being sent
    create_index: int
    modify_index: int
    job_modify_index: int
    submit_time: Instant
    meta: dict[str, str] | UnsetType


def job_stub(state: State, job: Job, *, meta: bool = False) -> JobStub:
    return JobStub(
        id=job.id,
        parent_id=job.parent_id,
        name=job.name,
        namespace=job.namespace,
        datacenters=job.datacenters,
        node_pool=job.node_pool,
        multiregion=job.multiregion,
        type=job.type,
        priority=job.priority,
        periodic=job.periodic is not None,
        parameterized_job=job.parameterized_job is not None and not job.dispatched,
        stop=job.stop,
        status=job.status,
        status_description=job.status_description,
        outcome=outcome(state, job) or UNSET,
        job_summary=state.summaries.get(job.key),
        create_index=job.create_index,
        modify_index=job.modify_index,
        job_modify_index=job.job_modify_index,
        submit_time=job.submit_time,
        meta=job.meta if meta else UNSET,
    )


class SharedView(AllocatedShared, frozen=True, kw_only=True):
    networks: tuple[NetworkResource, ...]


class AllocationView(Allocation, frozen=True, kw_only=True, omit_defaults=False):
    """An allocation with its job, and `allocated_resources` repeated as the Nomad CLI reads it."""

    job: Job | None
    alloc_modify_index: int
    resources: Resources
    shared_resources: Resources
    task_resources: dict[str, Resources]


def allocation_view(
    state: State, allocation: Allocation, *, with_job: bool = True
) -> AllocationView:
    held = allocation.allocated_resources
    # In an old event, an allocation may have outlived its version.
    job = state.job_versions.get((*allocation.job_key, allocation.job_modify_index))
    group = job.group(allocation.task_group) if job else None
    mode = group.networks[0].mode if group and group.networks else ""
    networks = _networks([port for port in held.shared.ports if not port.task], mode)
    tasks = {
        name: Resources(
            cpu=task.cpu.cpu_shares,
            cores=len(task.cpu.reserved_cores),
            memory_mb=task.memory.memory_mb,
            memory_max_mb=task.memory.memory_max_mb,
            networks=_networks([port for port in held.shared.ports if port.task == name], ""),
        )
        for name, task in held.tasks.items()
    }
    shared = SharedView(disk_mb=held.shared.disk_mb, ports=held.shared.ports, networks=networks)
    fields = asdict(allocation)
    fields["allocated_resources"] = replace(held, shared=shared)
    if metrics := allocation.metrics:
        scores = tuple(replace(each, node_id=allocation.node_id) for each in metrics.scores)
        fields["metrics"] = AllocMetric(**asdict(replace(metrics, scores=scores)))
    fields["task_states"] = task_state_views(allocation.task_states)
    if allocation.task_states:  # clients read its fields without checking for null
        fields["network_status"] = allocation.network_status or NetworkStatus()
    return AllocationView(
        **fields,
        job=job if with_job else None,
        alloc_modify_index=allocation.modify_index,
        task_resources=tasks,
        shared_resources=Resources(cpu=0, memory_mb=0, disk_mb=shared.disk_mb, networks=networks),
        resources=Resources(
            cpu=held.peak_cpu,
            memory_mb=held.peak_memory_mb,
            memory_max_mb=sum(task.memory_max_mb or task.memory_mb for task in tasks.values()),
            disk_mb=shared.disk_mb,
            networks=networks,
        ),
    )


def _networks(ports: list[AllocatedPort], mode: str) -> tuple[NetworkResource, ...]:
    if not ports:
        return ()

    def of_kind(static: bool) -> tuple[Port, ...]:
        chosen = (port for port in ports if port.static == static)
        return tuple(Port(label=port.label, value=port.value, to=port.to) for port in chosen)

    network = NetworkResource(
        mode=mode, ip=ports[0].host_ip, reserved_ports=of_kind(True), dynamic_ports=of_kind(False)
    )
    return (network,)


class AllocationStub(Record, frozen=True, kw_only=True):
    id: str
    eval_id: str
    name: str
    namespace: str
    node_id: str
    node_name: str
    job_id: str
    job_type: str
    job_version: int
    task_group: str
    allocated_resources: AllocatedResources | UnsetType
    desired_status: str
    desired_description: str
    desired_transition: DesiredTransition
    client_status: str
    client_description: str
    condition: str
    task_states: dict[str, TaskState] | None
    deployment_status: AllocDeploymentStatus | None
    followup_eval_id: str
    next_allocation: str
    reschedule_tracker: RescheduleTracker | None
    preempted_allocations: tuple[str, ...]
    preempted_by_allocation: str
    create_index: int
    modify_index: int
    create_time: Instant
    modify_time: Instant


def allocation_stub(
    state: State, allocation: Allocation, resources: bool = False, task_states: bool = True
) -> AllocationStub:
    return AllocationStub(
        id=allocation.id,
        eval_id=allocation.eval_id,
        name=allocation.name,
        namespace=allocation.namespace,
        node_id=allocation.node_id,
        node_name=allocation.node_name,
        job_id=allocation.job_id,
        job_type=_job_type(state, allocation),
        job_version=allocation.job_version,
        task_group=allocation.task_group,
        allocated_resources=allocation.allocated_resources if resources else UNSET,
        desired_status=allocation.desired_status,
        desired_description=allocation.desired_description,
        desired_transition=allocation.desired_transition,
        client_status=allocation.client_status,
        client_description=allocation.client_description,
        condition=allocation.condition,
        task_states=task_state_views(allocation.task_states) if task_states else None,
        deployment_status=allocation.deployment_status,
        followup_eval_id=allocation.followup_eval_id,
        next_allocation=allocation.next_allocation,
        reschedule_tracker=allocation.reschedule_tracker,
        preempted_allocations=allocation.preempted_allocations,
        preempted_by_allocation=allocation.preempted_by_allocation,
        create_index=allocation.create_index,
        modify_index=allocation.modify_index,
        create_time=allocation.create_time,
        modify_time=allocation.modify_time,
    )


def _job_type(state: State, allocation: Allocation) -> str:
    """Empty if the job was purged while a long list was being sent."""
    job = state.job_versions.get((*allocation.job_key, allocation.job_modify_index))
    job = job or state.jobs.get(allocation.job_key)
    return job.type if job else ""


class NodeStub(Record, frozen=True, kw_only=True):
    id: str
    name: str
    address: str
    datacenter: str
    node_class: str
    node_pool: str
    version: str
    drain: bool
    scheduling_eligibility: str
    status: str
    status_description: str
    drivers: dict[str, DriverInfo]
    last_drain: DrainMetadata | None
    attributes: dict[str, str] | UnsetType
    node_resources: NodeResources | UnsetType
    reserved_resources: ReservedResources | UnsetType
    create_index: int
    modify_index: int


def node_stub(node: Node, *, resources: bool = False, os: bool = False) -> NodeStub:
    return NodeStub(
        id=node.id,
        name=node.name,
        address=split_address(node.http_addr)[0],
        datacenter=node.datacenter,
        node_class=node.node_class,
        node_pool=node.node_pool,
        version=node.attributes.get("nomad.version", ""),
        drain=node.drain,
        scheduling_eligibility=node.scheduling_eligibility,
        status=node.status,
        status_description=node.status_description,
        drivers=node.drivers,
        last_drain=node.last_drain,
        attributes={"os.name": node.attributes.get("os.name", "")} if os else UNSET,
        node_resources=node.node_resources if resources else UNSET,
        reserved_resources=node.reserved_resources if resources else UNSET,
        create_index=node.create_index,
        modify_index=node.modify_index,
    )


def split_address(address: str) -> tuple[str, str]:
    """The host, without an IPv6 address's brackets, and the port."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), port
