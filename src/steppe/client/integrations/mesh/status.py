"""The status of an allocation's proxies, as each Envoy reports it."""

import asyncio
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from steppe.client.context.alloc import AllocContext
from steppe.client.context.task import TaskContext
from steppe.client.integrations.mesh import connect
from steppe.client.integrations.mesh.control_plane import group_variables
from steppe.client.integrations.mesh.directory import ProxyDirectory
from steppe.client.integrations.mesh.plans import plan_for
from steppe.client.policy.environment import host_and_port
from steppe.mesh.admin import EnvoyStats
from steppe.mesh.plan import ProxyPlan
from steppe.mesh.xds import parts
from steppe.model.errors import SteppeError
from steppe.model.mesh import ProxyStatus, ServiceName, UpstreamStatus
from steppe.model.proxies import is_built_in, proxied_by


async def proxy_statuses(allocs: Iterable[AllocContext]) -> tuple[ProxyStatus, ...]:
    asked = [_status(*proxy) for alloc in allocs for proxy in _proxies(alloc)]
    return tuple(await asyncio.gather(*asked))


def _proxies(alloc: AllocContext) -> Iterator[tuple[TaskContext, connect.ConnectService]]:
    desired = alloc.desired
    for task in desired.group.tasks:
        service = proxied_by(task, desired.group)
        if service and is_built_in(service, alloc.node.fingerprint.attributes):
            yield (
                TaskContext(alloc, task.name),
                connect.connect_service(desired, service, group_variables(alloc)),
            )


async def _status(ctx: TaskContext, member: connect.ConnectService) -> ProxyStatus:
    alloc, record = ctx.alloc, ctx.record
    status = ProxyStatus(
        alloc_id=alloc.id,
        node_id=alloc.node.id,
        job_id=alloc.desired.job.id,
        task=ctx.name,
        service=ServiceName(namespace=alloc.desired.job.namespace, name=member.name),
        kind="sidecar" if member.kind == "proxy" else "ingress",
        state="down",
    )
    if not (record.stage == "running" and record.proxy):
        return replace(status, problem=record.state.events[-1].display_message)
    status = replace(status, state=record.proxy.stage)
    try:
        return await _from_envoy(status, ctx, plan_for(member, alloc.state.loopback))
    except SteppeError as error:
        return replace(status, problem=str(error))


async def _from_envoy(status: ProxyStatus, ctx: TaskContext, plan: ProxyPlan) -> ProxyStatus:
    directory = ProxyDirectory(ctx, plan)
    snapshot, versions = directory.load_snapshot(), directory.versions()
    with directory.admin() as admin:
        stats = await admin.stats()
        status = replace(
            status,
            envoy_version=await admin.version(),
            upstreams=_upstreams(plan, stats),
            rejected=tuple([await admin.explain(each) for each in stats.rejected(versions)]),
        )
    if not snapshot or {parts.TRUST, parts.IDENTITY} & set(stats.behind(versions)):
        return status
    return replace(
        status,
        certificate_expires_at=snapshot.credentials.leaf.expires_at,
        trusted_root_ids=tuple(root.id for root in snapshot.policy.roots),
    )


def _upstreams(plan: ProxyPlan, stats: EnvoyStats) -> tuple[UpstreamStatus, ...]:
    return tuple(
        UpstreamStatus(
            destination=destination.service,
            address=host_and_port(*outlet.addresses[0]),
            instances=stats.count(f"cluster.{name}.membership_total"),
            healthy=stats.count(f"cluster.{name}.membership_healthy"),
            requests=stats.count(f"cluster.{name}.upstream_rq_total"),
        )
        for name, (outlet, destination) in plan.routes.items()
    )
