"""Routes for changing a group's count, and for the scaling policies that an autoscaler reads."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from aiohttp import web
from msgspec.structs import replace

from steppe.api.access.guards import in_every_namespace
from steppe.api.errors import RecordMissing
from steppe.api.lists.paging import BY_ID
from steppe.api.reading.blocking import watch
from steppe.api.reading.listing import (
    ListQuery,
    in_namespace,
    in_open_namespaces,
    open_namespaces,
    permitted,
)
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection, one_record, records_of_job
from steppe.api.write_replies import job_reply
from steppe.model.allocation import Allocation
from steppe.model.errors import Invalid
from steppe.model.job import Job, TaskGroup
from steppe.model.policies import ScalingPolicy
from steppe.model.record import Record
from steppe.server.kinds.job_contents import scaling_policy_ids
from steppe.server.workloads import scaling
from steppe.state.tables import State


class ScaleRequest(Record, frozen=True, kw_only=True):
    target: dict[str, str] = {}
    count: int | None = None
    message: str = ""
    error: bool = False
    meta: dict[str, Any] = {}
    job_modify_index: int = 0


async def scale(request: ApiRequest) -> web.Response:
    body = await request.body(ScaleRequest)
    request.check_names("job", Job=body.target.get("Job", ""))
    if not (group := body.target.get("Group")):
        raise Invalid('name the group to scale: send {"Target": {"Group": "..."}}')
    registration, index = await request.transact(
        lambda tx: scaling.scale(
            tx,
            request.job_key,
            group,
            body.count,
            message=body.message,
            error=body.error,
            meta=body.meta,
            enforce_index=body.job_modify_index,
        )
    )
    return job_reply(request, registration, index)


async def status(request: ApiRequest) -> web.Response:
    state, key = request.state, request.job_key
    own = one_record(state.jobs, key), one_record(state.scaling, key)
    index = await watch(request, *own, records_of_job(state.allocations, key))
    if not (job := state.jobs.get(key)):
        raise RecordMissing("job not found", index)
    live = defaultdict(list)
    for each in state.allocations_of_job[key]:
        if each.is_live:
            live[each.task_group].append(each)
    answer = {
        "JobID": job.id,
        "Namespace": job.namespace,
        "JobCreateIndex": job.create_index,
        "JobModifyIndex": job.job_modify_index,
        "JobStopped": job.stop,
        "TaskGroups": {g.name: _group_status(state, job, g, live[g.name]) for g in job.task_groups},
    }
    return reply(request, answer, index)


def _group_status(
    state: State, job: Job, group: TaskGroup, live: list[Allocation]
) -> dict[str, object]:
    history = state.scaling.get(job.key)
    return {
        "Desired": group.count,
        "Placed": len(live),
        "Running": sum(each.client_status == "running" for each in live),
        "Healthy": sum(each.healthy is True for each in live),
        "Unhealthy": sum(each.healthy is False for each in live),
        "Events": history.events.get(group.name) if history else None,
    }


async def list_policies(request: ApiRequest) -> web.Response:
    state, job_id, kind = request.state, request.query.get("job", ""), request.query.get("type", "")
    listing: ListQuery[ScalingPolicy] = ListQuery(request, BY_ID, ScalingPolicy)
    capability, watched = "list-scaling-policies", Selection(state.jobs).where_given(id=job_id)
    index = await watch(request, *in_open_namespaces(request, watched, capability))
    if job_id:
        keys = ((each, job_id) for each in open_namespaces(request, capability))
        chosen: Iterable[Job] = filter(None, map(state.jobs.get, keys))
    else:
        chosen = in_namespace(request, state.jobs, capability)
    return await listing.reply(
        [each for each in policies(chosen) if each.type.startswith(kind)], index
    )


def may_read_policy(request: ApiRequest) -> bool:
    """Needs `read-scaling-policy`."""
    readable = policies(permitted(request, request.state.jobs, "read-scaling-policy"))
    found = any(each.id == request.path["id"] for each in readable)
    return found or in_every_namespace(request, "read-scaling-policy")


async def read_policy(request: ApiRequest) -> web.Response:
    jobs, policy_id = request.state.jobs, request.path["id"]
    owner = next((job for job in jobs if policy_id in scaling_policy_ids(job)), None)
    index = await watch(request, one_record(jobs, owner.key) if owner else Selection(jobs))
    for policy in policies(filter(None, [jobs.get(owner.key)]) if owner else jobs):
        if policy.id == policy_id:
            return reply(request, policy, index)
    raise RecordMissing("policy not found", index)


def policies(jobs: Iterable[Job]) -> Iterator[ScalingPolicy]:
    """The scaling policies in the jobs. A child job's are copies of its parent's: skip them."""
    for job in jobs:
        for group in () if job.parent_id else job.task_groups:
            if group.scaling:
                yield replace(
                    group.scaling,
                    enabled=group.scaling.enabled and not job.stop,
                    create_index=job.create_index,
                    modify_index=job.job_modify_index,
                )
