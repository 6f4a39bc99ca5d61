"""Draining nodes at the pace that each job allows. The scheduler moves what is marked here."""

from collections.abc import Iterable
from itertools import chain
from typing import Literal

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.evaluation import Evaluation
from steppe.model.node import DrainMetadata, DrainSpec, DrainStrategy, Node
from steppe.model.time import Instant, to_datetime, to_instant
from steppe.server import evaluations
from steppe.server.fleet import migrations, nodes
from steppe.state.draining_allocs import GroupKey
from steppe.state.endings import is_over
from steppe.state.tables import State
from steppe.state.transaction import Commit, Transaction


def set_drain(
    tx: Transaction,
    node_id: str,
    spec: DrainSpec | None,
    *,
    mark_eligible: bool = False,
    meta: dict[str, str] | None = None,
) -> list[Evaluation]:
    """Begin or change a node's drain. With no spec, cancel it."""
    node, now = nodes.find(tx.state, node_id), to_datetime(tx.now)
    if spec is None:
        if node.drain:
            node = _ended(node, "canceled", tx.now, meta)
        if mark_eligible:
            node = replace(node, scheduling_eligibility="eligible")
        return nodes.save(tx, node)
    started_at = node.drain_strategy.started_at if node.drain_strategy else now
    strategy = DrainStrategy(
        deadline=spec.deadline,
        ignore_system_jobs=spec.ignore_system_jobs,
        started_at=started_at,
        force_deadline=to_datetime(tx.now + max(spec.deadline, 0)) if spec.deadline else None,
    )
    record = DrainMetadata(
        started_at=started_at, updated_at=now, status="draining", meta=meta or {}
    )
    node = replace(
        node,
        drain=True,
        drain_strategy=strategy,
        last_drain=record,
        scheduling_eligibility="ineligible",
    )
    tx.put(tx.state.nodes, nodes.with_event(node, "Node drain strategy set", tx.now, "Drain"))
    return evaluations.request_for_system_jobs(tx, node_id, only_unfinished=True)


def begin_own_drain(tx: Transaction, node_id: str, spec: DrainSpec) -> None:
    """A drain that the node asks for, as it shuts down or leaves. An operator's drain wins."""
    node = nodes.find(tx.state, node_id)
    if not node.drain:
        meta = {"message": "the node is shutting down"}
        if node.scheduling_eligibility == "eligible" or _may_undo(node):
            meta[nodes.UNDONE_BY_NODE] = "true"
        set_drain(tx, node_id, spec, meta=meta)


def undo_own_drain(tx: Transaction, node_id: str) -> None:
    if _may_undo(nodes.find(tx.state, node_id)):
        set_drain(tx, node_id, None, mark_eligible=True)
        nodes.set_eligibility(tx, node_id, "eligible")


def _may_undo(node: Node) -> bool:
    return bool(node.last_drain and nodes.UNDONE_BY_NODE in node.last_drain.meta)


def affected_keys(state: State, commit: Commit) -> list[str | GroupKey]:
    """Nodes' IDs, and groups: a group's `max_parallel` applies across nodes."""
    if not state.draining_nodes[True]:
        return []
    node_ids = [new.id for _, new in commit.of(state.nodes) if new and new.drain]
    changed = [each for old, new in commit.of(state.allocations) if (each := new or old)]
    touched = chain(changed, *(state.allocations_on_node[each] for each in node_ids))
    groups = dict.fromkeys((each.job_key, each.task_group) for each in touched)
    for _, job in commit.of(state.jobs):
        groups |= {(job.key, group.name): None for group in job.task_groups} if job else {}
    hosts = filter(None, map(state.nodes.get, dict.fromkeys(each.node_id for each in changed)))
    node_ids += (node.id for node in hosts if node.drain)
    return [*node_ids, *(each for each in groups if state.draining_allocs[each])]


def converge(tx: Transaction, key: str | GroupKey) -> Instant | None:
    if isinstance(key, str):
        return _converge_node(tx, key)
    waiting = tx.state.draining_allocs[key]
    if (first := next(iter(waiting.values()), None)) and _is_paced(tx.state, first):
        migrations.mark_in_turn(tx, *key, waiting, "node-drain", _reason)
    return None


def _is_paced(state: State, allocation: Allocation) -> bool:
    """Batch work is left to finish. System jobs and CSI plugins go last, node by node."""
    job = state.job_of(allocation)
    group = job.group(allocation.task_group)
    return job.type == "service" and not (group and group.csi_plugins)


def _converge_node(tx: Transaction, node_id: str) -> Instant | None:
    if not (node := tx.state.nodes.get(node_id)) or not (strategy := node.drain_strategy):
        return None
    plugins, system, others = _remaining(tx.state, node_id, strategy)
    deadline = to_instant(strategy.force_deadline) if strategy.force_deadline else None
    due: list[Allocation] = []
    if not (plugins or system or others):
        tx.put(tx.state.nodes, _ended(node, "complete", tx.now))  # it stays ineligible
    elif not (system or others):
        due = _unmarked(plugins)  # even past the deadline, or nothing could unmount
    elif deadline is not None and deadline <= tx.now:
        due = _unmarked([*others, *system])
        due += [each for each in others if each.is_live and each.desired_transition.start_first]
    elif not others:
        due = _unmarked(system)  # they may serve the others, so they go last
    migrations.mark(tx, due, "node-drain", _reason)
    return deadline if deadline and deadline > tx.now else None


def _remaining(
    state: State, node_id: str, strategy: DrainStrategy
) -> tuple[list[Allocation], list[Allocation], list[Allocation]]:
    """The allocations of CSI plugins, those of other system jobs, and the rest."""
    plugins, system, others = [], [], []
    for allocation in state.allocations_on_node[node_id]:
        out_of_reach = allocation.client_status == "unknown" and not allocation.is_wanted
        if is_over(state, allocation) or allocation.client_status == "lost" or out_of_reach:
            continue
        job = state.job_of(allocation)
        if job.type == "system" and strategy.ignore_system_jobs:
            continue
        if (group := job.group(allocation.task_group)) and group.csi_plugins:
            plugins.append(allocation)
        elif job.type == "system":
            system.append(allocation)
        else:
            others.append(allocation)
    return plugins, system, others


def _unmarked(allocations: Iterable[Allocation]) -> list[Allocation]:
    return [each for each in allocations if each.is_live and not each.desired_transition.migrate]


def _reason(allocation: Allocation) -> str:
    return f"Node {allocation.node_name} is draining, and its turn to leave has come."


def _ended(
    node: Node,
    status: Literal["complete", "canceled"],
    now: Instant,
    meta: dict[str, str] | None = None,
) -> Node:
    assert node.last_drain
    record = replace(
        node.last_drain,
        status=status,
        updated_at=to_datetime(now),
        meta=meta or node.last_drain.meta,
    )
    node = replace(node, drain=False, drain_strategy=None, last_drain=record)
    return nodes.with_event(node, f"Node drain {status}", now, "Drain")
