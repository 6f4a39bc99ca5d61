"""Filters nodes by a group's constraints, drivers, volumes and networks, but not by free room."""

from collections.abc import Hashable
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from steppe.base.caches import SizedCache
from steppe.jobspec.support import blockers
from steppe.model.cluster import ALL_POOL
from steppe.model.job import Job, TaskGroup
from steppe.model.metrics import AllocMetric
from steppe.model.network import problem_attribute
from steppe.model.node import DISK_PROBLEM, Node
from steppe.model.proxies import SERVES_CONSUL_JOBS, node_picks_driver
from steppe.scheduler.constraints import DISTINCT, affinities, group_constraints, meets, reader
from steppe.scheduler.consul import consul_constraints
from steppe.scheduler.devices import DeviceNeeds
from steppe.scheduler.features import NodeFeatures
from steppe.scheduler.node_cache import FeasibleNodeCache, FilterResult, get_cache
from steppe.scheduler.ports import address_of, wanted_ports
from steppe.scheduler.secrets import secret_constraints
from steppe.scheduler.volumes import NO_VOLUMES, VolumeNeeds
from steppe.state.steps import Steps
from steppe.state.tables import State

_ON_EVERY_NODE = ("", "host", "none")  # network modes
_OWN_TO_A_CHILD = {
    name: getattr(Job(), name)
    for name in (
        "id", "name", "meta", "payload", "dispatch_idempotency_token", "status", "submit_time",
        "create_index", "modify_index", "job_modify_index",
    )
}  # fmt: skip
_CACHE_BYTES = 4 * 2**20


class CandidateNodes(NamedTuple):
    """The nodes on which a group may be placed."""

    nodes: dict[str, Node]  # the feasible ones, by ID
    metric: AllocMetric  # why the others are not
    node_cache: FeasibleNodeCache
    volumes: VolumeNeeds  # that they were chosen for
    revision: int  # of the nodes, when they were chosen


class Feasibility:
    """The node filters of one group in one version of a job."""

    def __init__(self, job: Job, group: TaskGroup) -> None:
        self._job = job
        constraints = [*job.constraints, *group_constraints(group), *secret_constraints(group)]
        self._constraints = [each for each in constraints if each.operand not in DISTINCT]
        self._group = group
        self._consul_constraints = consul_constraints(group, constraints)
        self._modes = [each.mode for each in group.networks if each.mode not in _ON_EVERY_NODE]
        self._ports = [wanted.port for wanted in wanted_ports(group)]
        self._devices = DeviceNeeds(group.tasks)
        self._affinities = affinities(job, group)
        self._spread_over = [each.attribute for each in (*job.spreads, *group.spreads)]
        self._features = NodeFeatures(job, group)
        self._datacenters: dict[str, bool] = {}
        self.blockers = list(blockers(job, group))

    def allows(self, node: Node) -> bool:
        """Whether an existing allocation may stay on the node.

        This is looser than placement: an unhealthy driver or an ineligible node evicts nothing.
        """
        return self._in_pool(node) and self._in_datacenters(node) and not self._unmet(node)

    def candidates(self, state: State, volumes: VolumeNeeds = NO_VOLUMES) -> Steps[CandidateNodes]:
        make = partial(FeasibleNodeCache, partial(self._filter, volumes), self._traits)
        node_cache = get_cache(state, self.cache_key(volumes), make)
        yield from node_cache.catch_up(state)
        metric = node_cache.metric(self._job.node_pool, self.blockers)
        return CandidateNodes(node_cache.nodes, metric, node_cache, volumes, node_cache.revision)

    def cache_key(self, volumes: VolumeNeeds) -> bytes:
        """Encode all that `_filter` and `_traits` read of the job. Equal groups share a cache."""
        job, group = self._job, self._group
        has_proxy = any(service.connect for service in group.services)
        drivers = group if has_proxy else [task.driver for task in group.tasks]
        place = job.node_pool, job.datacenters, self._constraints, self._consul_constraints
        needs = (
            drivers,
            self._modes,
            self._ports,
            volumes,
            self._devices.requests,
            self.blockers,
            self._features.needed,
        )
        return msgspec.msgpack.encode((place, needs, self._affinities, self._spread_over))

    def _filter(self, volumes: VolumeNeeds, node: Node) -> FilterResult | None:
        """None for a node that is outside the job's pool, not ready or ineligible."""
        if not (node.takes_work and self._in_pool(node)):
            return None
        if not self._in_datacenters(node):
            return FilterResult(None)
        if self.blockers or (reason := self._unmet(node) or self._missing(node, volumes)):
            return FilterResult(node.datacenter, tuple(self.blockers or [reason]), node.node_class)
        return FilterResult(node.datacenter)

    def _traits(self, node: Node) -> Hashable:
        """All that affects the node's score, apart from its capacity and usage."""
        cpu = node.node_resources.cpu
        met = [meets(node, each) for each in self._affinities]
        values = [reader(each)(node) for each in self._spread_over]
        devices = self._devices.affinity(node)
        return node.node_class, cpu.cpu_shares, cpu.total_cores, devices, *met, *values

    def _in_pool(self, node: Node) -> bool:
        return self._job.node_pool in (ALL_POOL, node.node_pool)

    def _in_datacenters(self, node: Node) -> bool:
        name = node.datacenter
        if name not in self._datacenters:
            self._datacenters[name] = any(fnmatchcase(name, each) for each in self._job.datacenters)
        return self._datacenters[name]

    def _unmet(self, node: Node) -> str:
        """The first constraint or feature that the node does not satisfy, or ""."""
        for constraint in self._constraints:
            if not meets(node, constraint):
                return str(constraint)
        return self._features.why_unsupported(node)

    def _missing(self, node: Node, volumes: VolumeNeeds) -> str:
        """What the node lacks for a new allocation, such as a driver or a volume."""
        if DISK_PROBLEM in node.attributes:
            return "the node's disk is full"
        for constraint in self._consul_constraints:
            if SERVES_CONSUL_JOBS not in node.attributes and not meets(node, constraint):
                return str(constraint)
        for task in self._group.tasks:
            driver = node.drivers.get(task.driver)
            is_ready = driver and driver.detected and driver.healthy
            if not (is_ready or node_picks_driver(task, self._group, node.attributes)):
                return "missing drivers"
        if self._devices.requests and self._devices.assign(node) is None:
            return "missing devices"
        return volumes.why_not(node) or self._missing_network(node)

    def _missing_network(self, node: Node) -> str:
        for mode in self._modes:
            if all(network.mode != mode for network in node.node_resources.node_networks):
                problem = node.attributes.get(problem_attribute(mode))
                return f"missing network: {problem}" if problem else "missing network"
        for port in self._ports:
            if not address_of(node, port):
                return f'missing host network "{port.host_network}" for port "{port.label}"'
        return ""


_of_children: SizedCache[bytes, Feasibility] = SizedCache(_CACHE_BYTES)


def common_part(child: Job) -> Job:
    return replace(child, **_OWN_TO_A_CHILD)


def feasibility_of(job: Job, group: TaskGroup) -> Feasibility:
    """Child jobs that differ only in what no filter reads share one, since there are many."""
    if not job.parent_id:
        return Feasibility(job, group)
    common = replace(common_part(job), task_groups=(group,))
    if not (found := _of_children.get(key := msgspec.msgpack.encode(common))):
        found = _of_children.put(key, Feasibility(common, group), 4 * len(key))
    return found
