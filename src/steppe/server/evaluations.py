"""Requesting evaluations. Each is stored in the transaction that calls for it, so none is lost."""

from collections.abc import Iterable

from steppe.model.allocation import Allocation
from steppe.model.errors import Conflict, NotFound
from steppe.model.evaluation import Evaluation
from steppe.model.ids import new_id
from steppe.model.job import Job, JobKey
from steppe.state.tables import State
from steppe.state.transaction import Transaction


def request(
    tx: Transaction,
    key: JobKey,
    triggered_by: str,
    *,
    priority: int = 0,
    node_id: str = "",
    deployment_id: str = "",
) -> Evaluation:
    # A purged job leaves a version behind for as long as it has allocations.
    job = tx.state.jobs.get(key) or next(iter(tx.state.versions_of_job[key]))
    evaluation = Evaluation(
        id=new_id(tx.rng),
        namespace=job.namespace,
        job_id=job.id,
        type=job.type,
        priority=priority or job.priority,
        triggered_by=triggered_by,
        job_modify_index=job.job_modify_index,
        node_id=node_id,
        deployment_id=deployment_id,
    )
    return tx.put(tx.state.evaluations, evaluation)


def request_for(
    tx: Transaction, allocations: Iterable[Allocation], triggered_by: str, node_id: str = ""
) -> list[Evaluation]:
    """Request one evaluation for each job among the allocations."""
    keys = dict.fromkeys(allocation.job_key for allocation in allocations)
    return [request(tx, key, triggered_by, node_id=node_id) for key in keys]


def request_for_system_jobs(
    tx: Transaction, node_id: str, *, only_unfinished: bool = False
) -> list[Evaluation]:
    """Request one for each active system or sysbatch job, as any change to a node calls for.

    A node that only stops taking work matters to those that may still be waiting for it.
    """
    jobs = [*tx.state.jobs_of_type["system"], *tx.state.jobs_of_type["sysbatch"]]
    active = [job for job in jobs if job.status != "dead" and not job.stop and not job.is_template]
    if only_unfinished:
        active = [job for job in active if _is_unfinished(tx.state, job)]
    return [request(tx, job.key, "node-update", node_id=node_id) for job in active]


def _is_unfinished(state: State, job: Job) -> bool:
    return bool(state.blocked_evaluations[job.key] or state.active_deployment(job.key))


def delete(tx: Transaction, eval_ids: Iterable[str], *, must_all_go: bool) -> int:
    """Delete those that no unfinished allocation came from, and return their number."""
    state, count = tx.state, 0
    if not state.scheduler_configuration.pause_eval_broker:
        raise Conflict("eval broker is enabled; eval broker must be paused to delete evals")
    for eval_id in dict.fromkeys(eval_ids):
        if not (evaluation := state.evaluations.get(eval_id)):
            if must_all_go:
                raise NotFound("eval not found")
            continue
        own = state.allocations_of_job[evaluation.job_key]
        if not any(each.eval_id == eval_id and each.is_live for each in own):
            tx.delete(state.evaluations, eval_id)
            count += 1
        elif must_all_go:
            raise Conflict(f"eval {eval_id} is not safe to delete: an allocation of it still runs")
    return count
