"""The route that gives each job with its allocations and its latest deployment, for dashboards."""

from itertools import chain

from aiohttp import web

from steppe.api.lists.paging import BY_NAMESPACE
from steppe.api.reading.blocking import watch
from steppe.api.reading.listing import ListQuery, in_namespace, in_open_namespaces
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection, one_record, records_of_job
from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment
from steppe.model.job import Job, JobKey
from steppe.model.record import Record
from steppe.state.tables import State

_MOST_WATCHED = 100  # named jobs. Beyond that their namespaces are watched, which takes less memory


class NamedJob(Record, frozen=True, kw_only=True):
    id: str = ""
    namespace: str = ""


class StatusesRequest(Record, frozen=True, kw_only=True):
    jobs: tuple[NamedJob, ...] = ()
    include_children: bool = False


async def list_all(request: ApiRequest) -> web.Response:
    state, body = request.state, await request.body(StatusesRequest, optional=True)
    listing: ListQuery[Job] = ListQuery(request, BY_NAMESPACE, Job)
    if body.jobs:
        named = {(each.namespace or request.namespace, each.id) for each in body.jobs}
        keys = [key for key in named if request.may.namespace(key[0], "read-job")]
        index = await watch(request, *_records_of(state, keys))
        jobs = list(filter(None, map(state.jobs.get, keys)))
    else:
        open_parts = (in_open_namespaces(request, each, "read-job") for each in _sources(state))
        index = await watch(request, *chain.from_iterable(open_parts))
        with_children = body.include_children or request.flag("include_children")
        listed = in_namespace(request, state.jobs, "read-job")
        jobs = [each for each in listed if with_children or not each.parent_id]
    return await listing.reply(jobs, index, lambda job: _status(state, job))


def _sources(state: State) -> list[Selection]:
    return [Selection(state.jobs), Selection(state.allocations), Selection(state.deployments)]


def _records_of(state: State, keys: list[JobKey]) -> list[Selection]:
    if not 0 < len(keys) <= _MOST_WATCHED:
        names = {namespace for namespace, _ in keys if namespace in state.namespaces}
        narrowed = (each.among("namespace", names) for each in _sources(state))
        return [*narrowed, Selection(state.namespaces)]
    return [
        selection
        for key in keys
        for selection in (
            one_record(state.jobs, key),
            Selection(state.jobs).where(namespace=key[0], parent_id=key[1]),
            records_of_job(state.allocations, key),
            records_of_job(state.deployments, key),
        )
    ]


def _status(state: State, job: Job) -> dict[str, object]:
    latest = state.latest_deployment(job.key)
    children = [each.status for each in state.children_of_job[job.key]]
    return {
        "ID": job.id,
        "Namespace": job.namespace,
        "Name": job.name,
        "Type": job.type,
        "Status": job.status,
        "Stop": job.stop,
        "NodePool": job.node_pool,
        "Datacenters": job.datacenters,
        "Priority": job.priority,
        "Version": job.version,
        "SubmitTime": job.submit_time,
        "ModifyIndex": job.modify_index,
        "ParentID": job.parent_id,
        "IsPack": "pack.name" in job.meta,
        "GroupCountSum": sum(each.count for each in job.task_groups),
        "ChildStatuses": children if job.is_template else None,
        "Allocs": list(map(_allocation, state.allocations_of_job[job.key])) or None,
        "LatestDeployment": latest and _deployment(latest),
    }


def _allocation(allocation: Allocation) -> dict[str, object]:
    status = allocation.deployment_status
    return {
        "ID": allocation.id,
        "Group": allocation.task_group,
        "ClientStatus": allocation.client_status,
        "NodeID": allocation.node_id,
        "JobVersion": allocation.job_version,
        "FollowupEvalID": allocation.followup_eval_id,
        "DeploymentStatus": {
            "Canary": bool(status and status.canary),
            "Healthy": status and status.healthy,
        },
    }


def _deployment(deployment: Deployment) -> dict[str, object]:
    with_canaries = [each for each in deployment.task_groups.values() if each.desired_canaries]
    return {
        "ID": deployment.id,
        "IsActive": deployment.is_active,
        "JobVersion": deployment.job_version,
        "Status": deployment.status,
        "StatusDescription": deployment.status_description,
        "AllAutoPromote": bool(with_canaries) and all(it.auto_promote for it in with_canaries),
        "RequiresPromotion": not all(each.promoted for each in with_canaries),
    }
