"""A cluster with no I/O: the real state, scheduler and server decisions, and scripted nodes.

Every plan is checked against the scheduler's invariants as it is committed.
"""

from collections import Counter
from functools import partial
from random import Random
from unittest import mock

from msgspec.structs import replace

from steppe.model import node as hardware
from steppe.model.cluster import PreemptionConfig, SchedulerConfiguration
from steppe.model.job import Job, TaskGroup
from steppe.model.placement import Constraint
from steppe.model.policies import ReschedulePolicy
from steppe.model.resources import NetworkResource, Port, Resources
from steppe.model.task import Task
from steppe.model.task_state import TaskState
from steppe.model.time import SECOND, to_datetime, to_instant
from steppe.protocol.session import AllocReport, HealthReport, Hello
from steppe.scheduler import node_cache
from steppe.scheduler.plan_builder import PlanBuilder
from steppe.scheduler.recheck import fits
from steppe.scheduler.schedule import build_plan, schedule
from steppe.server import evaluations
from steppe.server.fleet import allocations, drains, nodes, rebalancing
from steppe.server.scheduling import deployments, plans
from steppe.server.scheduling import rollouts as rollout_controller
from steppe.server.workloads import jobs
from steppe.state.tables import State
from steppe.state.transaction import Change, Commit, Transaction

KEY = ("default", "web")
SOON = ReschedulePolicy(delay=5 * SECOND, delay_function="constant")
NEVER = ReschedulePolicy(unlimited=False)
DISTINCT_HOSTS = Constraint(operand="distinct_hosts")


def machine(name, *, memory=4000, cpu=4000, ports=(20000, 32000), **fields):
    addresses = (
        hardware.NodeAddress(address="10.0.0.1"),
        hardware.NodeAddress(address="192.0.2.1", alias="public"),
    )
    resources = hardware.NodeResources(
        cpu=hardware.NodeCpu(cpu_shares=cpu, total_cores=4, reservable_cores=(0, 1, 2, 3)),
        memory=hardware.NodeMemory(memory_mb=memory),
        disk=hardware.NodeDisk(disk_mb=100_000),
        node_networks=(hardware.NodeNetwork(addresses=addresses),),
        min_dynamic_port=ports[0],
        max_dynamic_port=ports[1],
    )
    fields.setdefault("drivers", {"raw_exec": hardware.DriverInfo(detected=True, healthy=True)})
    return hardware.Fingerprint(id=name, name=name, node_resources=resources, **fields)


def task(name="t", *, release=0, lifecycle=None, driver="raw_exec", **resources):
    env, asked = {"RELEASE": str(release)}, Resources(**resources)
    return Task(name=name, driver=driver, env=env, resources=asked, lifecycle=lifecycle)


def network(static=0, dynamic=0, **port):
    reserved = (Port(label="fixed", value=static, **port),) if static else ()
    roaming = tuple(Port(label=f"p{number}", **port) for number in range(dynamic))
    return (NetworkResource(reserved_ports=reserved, dynamic_ports=roaming),)


def group(name="g", *, release=0, memory=300, **fields):
    fields.setdefault("tasks", (task(release=release, memory_mb=memory),))
    fields.setdefault("reschedule_policy", SOON)
    return TaskGroup(name=name, **fields)


def job(*groups, name="web", **fields):
    return Job(id=name, name=name, task_groups=groups, **fields)


def finish(steps):
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            return finished.value


def changes_nothing(plan):
    return not (plan.placed or plan.changed or plan.deployments or plan.follow_ups)


def _in_outline(plan):
    """A plan's decisions in comparable form: sorted, and without random IDs."""
    placed = [(e.name, e.node_id, e.job_version, e.previous_allocation) for e in plan.placed]
    changed = [(e.id, e.desired_status, e.job_version, len(e.decisions)) for e in plan.changed]
    rollouts = [(each.status, each.task_groups) for each in plan.deployments]
    return sorted(placed), sorted(changed), rollouts, plan.failed, plan.updates, len(plan.waiting)


class Cluster:
    def __init__(self, *machines, seed=0):
        self.state, self.rng, self.now = State(), Random(seed), 1_700_000_000 * SECOND
        self.machines, self.plans = {}, {}
        self.unseen = {}  # by allocation ID: what a silent node will report
        for each in machines:
            self.join(each)

    def do(self, work, *arguments, **options):
        tx = Transaction(self.state, self.now, self.rng)
        result = work(tx, *arguments, **options)
        self.state.index = tx.index
        return result

    def plan_for(self, evaluation):
        stored = self.state.jobs.get(evaluation.job_key)
        return schedule(self.state, stored, evaluation, self.now, self.rng)

    def evaluate(self, key=KEY):
        self.do(evaluations.request, key, "job-register")
        self.converge()
        return self.plans[key]

    def converge(self):
        """Run the controllers and every due evaluation, until none has anything left to do."""
        for _ in range(200):
            index = max(each.modify_index for each in [*self.state.nodes, *self._records()])
            for key in [each.key for each in self.state.jobs]:
                self.do(rollout_controller.converge, key, serving_since=0)
            nodes_now = (Change(self.state.nodes, None, None, each) for each in self.state.nodes)
            for key in drains.affected_keys(self.state, Commit(0, tuple(nodes_now))):
                self.do(drains.converge, key)
            for key in list(self.state.planned_moves.groups()):
                self.do(rebalancing.converge, key)
            for node in list(self.state.nodes):
                self.do(nodes.expire, node.id)
            for evaluation in [each for each in self.state.evaluations if self._is_due(each)]:
                if self.state.evaluations[evaluation.id].is_open:
                    self._run(self.state.evaluations[evaluation.id])
            if all(each.modify_index <= index for each in self._records()):
                return
        raise AssertionError("the cluster does not come to rest")

    def _records(self):
        return [*self.state.allocations, *self.state.evaluations, *self.state.deployments]

    def _is_due(self, evaluation):
        due = not evaluation.wait_until or to_instant(evaluation.wait_until) <= self.now
        return evaluation.is_open and due

    def _run(self, evaluation):
        plan = finish(self.plan_for(evaluation))
        self._check_shortcuts(evaluation, plan)
        assert finish(fits(self.state, plan))
        self.do(plans.commit, evaluation, plan)
        again = finish(self.plan_for(evaluation))
        assert changes_nothing(again), again
        assert again.queued == plan.queued
        self._check(evaluation.job_key)
        if evaluation.status == "pending":
            self.plans[evaluation.job_key] = plan

    def _check_shortcuts(self, evaluation, quick):
        """Neither the node cache nor skipped slots may change a decision."""
        if not (stored := self.state.jobs.get(evaluation.job_key)):
            return
        asked = self.state, stored, evaluation, self.now
        with mock.patch.object(node_cache, "_caches", {}):
            thorough = finish(
                build_plan(PlanBuilder(*asked, Random(self.state.index + 10**6), skip_steady=False))
            )
        assert _in_outline(quick) == _in_outline(thorough)

    def _check(self, key):
        for node in self.state.nodes:
            usage = self.state.usage[node.id]
            assert usage.cpu <= node.usable_cpu and usage.memory_mb <= node.usable_memory_mb
            assert max(usage.cores.values(), default=1) == 1
            held = [each for each in self.state.allocations_on_node[node.id] if each.is_live]
            ports = [port for each in held for port in each.allocated_resources.shared.ports]
            exclusive = [(port.host_ip, port.value) for port in ports if not port.ignore_collision]
            assert len(set(exclusive)) == len(exclusive)
        own = self.state.allocations_of_job[key]
        slots = Counter(
            (each.name, each.node_id if self._is_per_node(each) else each.is_canary, each.succeeds)
            for each in own
            if each.is_live and each.client_status != "unknown"
        )
        assert max(slots.values(), default=1) == 1, slots
        assert not any(each.returning for each in own)
        assert all(d.reason.endswith(".") for each in own for d in each.decisions)

    def _is_per_node(self, allocation):
        return self.state.job_of(allocation).type.startswith("sys")

    # What operators do.

    def submit(self, spec):
        self.do(jobs.release, spec, "job-register")
        self.converge()
        return self.plans[spec.key]

    def deploy(self, spec):
        self.submit(spec)
        while self.start():
            pass
        return self.live(spec.key)

    def act(self, work, *arguments, **options):
        self.do(work, *arguments, **options)
        self.converge()

    def configure(self, *, preempt=False, **settings):
        preemption = PreemptionConfig(service_scheduler_enabled=preempt)
        record = SchedulerConfiguration(preemption_config=preemption, **settings)
        self.do(lambda tx: tx.put(tx.state.settings, record))

    def promote(self):
        self.act(deployments.promote, self.deployment.id)

    def drain(self, node_id, deadline=-1):
        self.act(drains.set_drain, node_id, hardware.DrainSpec(deadline=deadline))

    def wait(self, seconds):
        self.now += seconds * SECOND
        self.converge()

    # What nodes do.

    def join(self, fingerprint):
        """Also the return of a silent node, if given its name."""
        fingerprint = self.machines.get(str(fingerprint)) or (
            machine(fingerprint) if isinstance(fingerprint, str) else fingerprint
        )
        self.machines[fingerprint.id] = fingerprint
        known = self.state.allocations_on_node[fingerprint.id]
        reports = tuple(self.unseen.pop(each.id) for each in known if each.id in self.unseen)
        self.act(nodes.join, Hello(node=fingerprint, secret="s", region="global", reports=reports))

    def cut(self, node_id):
        for each in self.state.allocations_on_node[node_id]:
            if each.client_status == "running":
                self.unseen[each.id] = self._report(each, "running", each.healthy)
        self.act(nodes.mark_silent, node_id)

    def report(self, allocation, status, healthy=None):
        allocation = self.get(allocation)
        report = self._report(allocation, status, healthy)
        if self.state.nodes[allocation.node_id].status == "ready":
            self.act(allocations.take_reports, allocation.node_id, [report])
        else:
            self.unseen[allocation.id] = report

    def start(self):
        """Reachable nodes start what is pending and stop what is unwanted. True if any did."""
        due = [
            each
            for each in self.state.allocations
            if each.client_status in ("pending", "running")
            and (each.client_status == "pending" or each.healthy is None or not each.is_wanted)
        ]
        for each in due:
            report = partial(self._report, each)
            news = report("running", True) if each.is_wanted else report("complete", None)
            self.do(allocations.take_reports, each.node_id, [news])
        self.converge()
        return bool(due)

    def _report(self, allocation, status, healthy):
        now = to_datetime(self.now)
        task_state = allocation.task_states.get("t") or TaskState(state="running", started_at=now)
        if status != "running":
            task_state = replace(task_state, state="dead", finished_at=now)
        health = HealthReport(deployment_id=allocation.deployment_id, healthy=healthy, time=now)
        return AllocReport(
            id=allocation.id,
            sequence=allocation.report_sequence + 1,
            client_status=status,
            task_states={"t": task_state},
            health=None if healthy is None else health,
        )

    # What tests ask.

    @property
    def deployment(self):
        return self.state.latest_deployment(KEY)

    def get(self, allocation):
        return self.state.allocations[allocation.id]

    def all(self, key=KEY):
        return list(self.state.allocations_of_job[key])

    def live(self, key=KEY):
        return [each for each in self.all(key) if each.is_live]

    def nodes(self, key=KEY):
        return sorted(each.node_id for each in self.live(key))

    def versions(self):
        return sorted(each.job_version for each in self.live())

    def successor(self, allocation):
        return self.state.allocations[self.get(allocation).next_allocation]

    def story(self, allocation):
        return " ".join(each.reason for each in self.get(allocation).decisions)

    def waiting(self):
        return " ".join(self.evaluate().waiting)
