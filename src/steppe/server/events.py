"""The event stream: recent commits, told as Nomad's topics and types."""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from steppe.model.allocation import Allocation
from steppe.model.cluster import NodePool
from steppe.model.deployment import Deployment
from steppe.model.discovery import ServiceRegistration
from steppe.model.errors import Unavailable
from steppe.model.evaluation import Evaluation
from steppe.model.job import Job
from steppe.model.mesh import ANY, Intention
from steppe.model.node import Node
from steppe.model.record import Record
from steppe.state.store import Store
from steppe.state.transaction import Change, Commit

TOPICS = (
    "Job", "Allocation", "Evaluation", "Deployment", "Node", "NodePool", "Service", "Intention",
    "ACLToken", "ACLPolicy", "ACLRole", "ACLAuthMethod", "ACLBindingRule",
)  # fmt: skip

CHANGES_KEPT = 10_000
# Large plans come faster than anyone reads them, so the last few commits are kept up to more.
COMMITS_KEPT = 100
MAX_CHANGES_KEPT = 100_000

_SLICE = 64


class Event(NamedTuple):
    topic: str
    type: str
    key: str
    record: Record
    namespace: str = ""
    filter_keys: tuple[str, ...] = ()


class _Kept(NamedTuple):
    """Only what events tell of: a variable or a job's source is large, and nobody hears of it."""

    number: int  # the commit's index
    changes: Sequence[Change]


class Events:
    """Readers share one bounded buffer, so a slow one costs nothing."""

    def __init__(self, store: Store) -> None:
        self._state = store.state
        self._commits: deque[_Kept] = deque()
        self._changes = 0
        self._dropped = 0  # the newest index that has left the buffer
        self._grown = asyncio.Event()
        store.record(self._append)

    async def follow(self, index: int = 0) -> AsyncIterator[int]:
        """Each commit's index, from `index` or the oldest kept. Zero is from now.

        Raises Unavailable if the reader falls so far behind that it would miss some.
        """
        wanted = max(index, self._dropped + 1) if index else self._state.index + 1
        while True:
            if (position := self._position(wanted)) == len(self._commits):
                await self._grown.wait()
            else:
                found = self._commits[position].number
                yield found
                wanted = found + 1

    def slices(self, index: int) -> Iterator[tuple[list[Event], bool]]:
        """A commit's events, a few at a time, and whether those are the last. Raises Unavailable.

        The commit is looked up for each, so a reader that stalls does not keep it alive.
        """
        size = len(self._changes_at(index))
        for start in range(0, size, _SLICE):
            yield _events(self._changes_at(index)[start : start + _SLICE]), start + _SLICE >= size

    def _changes_at(self, index: int) -> Sequence[Change]:
        return self._commits[self._position(index)].changes

    def _position(self, index: int) -> int:
        if index <= self._dropped:
            raise Unavailable("the reader fell behind the event buffer: subscribe again")
        return bisect_left(self._commits, index, key=attrgetter("number"))

    def _append(self, commit: Commit) -> None:
        if not (told := [each for each in commit.changes if each.table.name in _TELLERS]):
            return
        self._commits.append(_Kept(commit.index, told))
        self._changes += len(told)
        while self._can_spare_oldest():
            oldest = self._commits.popleft()
            self._changes -= len(oldest.changes)
            self._dropped = oldest.number
        self._grown.set()
        self._grown = asyncio.Event()

    def _can_spare_oldest(self) -> bool:
        rest = self._changes - len(self._commits[0].changes)
        return rest >= (CHANGES_KEPT if len(self._commits) > COMMITS_KEPT else MAX_CHANGES_KEPT)


def _events(changes: Sequence[Change]) -> list[Event]:
    told = (_TELLERS[t.name](old, new) for t, _, old, new in changes)
    return [event for event in told if event]


def _job(old: Job | None, new: Job | None) -> Event | None:
    job = new or old
    if not job or (old and new and old.job_modify_index == new.job_modify_index):
        return None
    kind = "JobRegistered" if new and not new.stop else "JobDeregistered"
    return Event("Job", kind, job.id, job, job.namespace)


def _allocation(old: Allocation | None, new: Allocation | None) -> Event | None:
    if not new:
        return None
    if not old or (old.desired_status, old.job_version) != (new.desired_status, new.job_version):
        kind = "PlanResult"
    elif old.desired_transition != new.desired_transition:
        kind = "AllocationUpdateDesiredStatus"
    else:
        kind = "AllocationUpdated"
    keys = tuple(filter(None, (new.job_id, new.deployment_id)))
    return Event("Allocation", kind, new.id, new, new.namespace, keys)


def _evaluation(_: Evaluation | None, new: Evaluation | None) -> Event | None:
    if not new:
        return None
    keys = tuple(filter(None, (new.job_id, new.deployment_id)))
    return Event("Evaluation", "EvaluationUpdated", new.id, new, new.namespace, keys)


def _deployment(old: Deployment | None, new: Deployment | None) -> Event | None:
    if not new:
        return None
    if not old:
        kind = "PlanResult"
    elif old.status != new.status:
        kind = "DeploymentStatusUpdate"
    elif _promoted(old) != _promoted(new):
        kind = "DeploymentPromotion"
    else:
        kind = "DeploymentAllocHealth"
    return Event("Deployment", kind, new.id, new, new.namespace, (new.job_id,))


def _promoted(deployment: Deployment) -> int:
    return sum(group.promoted for group in deployment.task_groups.values())


def _node(old: Node | None, new: Node | None) -> Event | None:
    if not new:
        return Event("Node", "NodeDeregistration", old.id, old) if old else None
    kind = "NodeRegistration"
    if old and old.drain_strategy != new.drain_strategy:
        kind = "NodeDrain"
    elif old and old.scheduling_eligibility != new.scheduling_eligibility:
        kind = "NodeEligibility"
    elif old and old.status != new.status:
        kind = "NodeStreamEvent"
    return Event("Node", kind, new.id, new)


def _node_pool(old: NodePool | None, new: NodePool | None) -> Event | None:
    pool = new or old
    kind = "NodePoolUpserted" if new else "NodePoolDeleted"
    return Event("NodePool", kind, pool.name, pool) if pool else None


def _service(old: ServiceRegistration | None, new: ServiceRegistration | None) -> Event | None:
    if not (instance := new or old):
        return None
    kind = "ServiceRegistration" if new else "ServiceDeregistration"
    keys = instance.job_id, instance.service_name
    return Event("Service", kind, instance.id, instance, instance.namespace, keys)


def _intention(old: Intention | None, new: Intention | None) -> Event | None:
    if not (intention := new or old):
        return None
    kind = "IntentionUpserted" if new else "IntentionDeleted"
    to = intention.destination
    namespace = "" if to.namespace == ANY else to.namespace
    return Event("Intention", kind, to.name, intention, namespace, (intention.source.name,))


def _access(topic: str, key: str) -> Callable[[Any, Any], Event]:
    """These records hold no secrets."""

    def tell(old: Record | None, new: Record | None) -> Event:
        record = new or old
        assert record
        kind = topic + ("Upserted" if new else "Deleted")
        return Event(topic, kind, getattr(record, key), record)

    return tell


_TELLERS: dict[str, Callable[[Any, Any], Event | None]] = {
    "jobs": _job,
    "allocations": _allocation,
    "evaluations": _evaluation,
    "deployments": _deployment,
    "nodes": _node,
    "node_pools": _node_pool,
    "registrations": _service,
    "intentions": _intention,
    "tokens": _access("ACLToken", "accessor_id"),
    "policies": _access("ACLPolicy", "name"),
    "roles": _access("ACLRole", "id"),
    "auth_methods": _access("ACLAuthMethod", "name"),
    "binding_rules": _access("ACLBindingRule", "id"),
}
