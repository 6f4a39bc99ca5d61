"""A shortcut for a queue of like child jobs: each goes where the last one went, while it fits.

Bin packing would choose the same, since the best node only scores higher as it fills.
"""

from random import Random

from msgspec.structs import replace

from steppe.model.allocation import Allocation, allocation_name
from steppe.model.evaluation import Evaluation
from steppe.model.ids import new_id
from steppe.model.job import Job
from steppe.scheduler.feasibility import common_part
from steppe.scheduler.picker import settings_for
from steppe.scheduler.plan import DesiredUpdates, Plan
from steppe.scheduler.recheck import has_room
from steppe.state.tables import State


def place_like(
    state: State, job: Job, evaluation: Evaluation, last: Allocation, rng: Random
) -> Plan | None:
    """None unless `last` was placed by this transaction, for a sibling that needs the same."""
    stored, sibling = state.allocations.get(last.id), state.jobs.get(last.job_key)
    if not (stored and stored.create_index > state.index and sibling and _is_simple(state, job)):
        return None
    if common_part(job) != common_part(sibling) or not _fits_again(state, last):
        return None
    allocation = replace(
        last,
        id=new_id(rng),
        name=allocation_name(job.id, last.task_group, 0),
        job_id=job.id,
        eval_id=evaluation.id,
        job_modify_index=job.job_modify_index,
        job_create_index=job.create_index,
        metrics=last.metrics and replace(last.metrics, scores=()),
    )
    queued, updates = {last.task_group: 0}, {last.task_group: DesiredUpdates(place=1)}
    return Plan(placed=(allocation,), queued=queued, updates=updates, is_like_last=True)


def _is_simple(state: State, job: Job) -> bool:
    """Whether it is a child that needs one first allocation, and only room for it."""
    if not job.parent_id or job.stop or state.allocations_of_job[job.key]:
        return False
    group, *others = job.task_groups
    if others or group.count != 1 or group.volumes or group.disconnect or job.dependencies:
        return False
    return not state.quota_of(job.namespace) and settings_for(state, job)[0] == "binpack"


def _fits_again(state: State, last: Allocation) -> bool:
    held = last.allocated_resources
    if last.previous_allocation or last.preempted_allocations or held.shared.ports:
        return False
    return has_room(state.nodes[last.node_id], state.usage[last.node_id], held)
