"""How an allocation's proxies are doing, by their own account."""

import asyncio
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from steppe.client.decisions import connect
from steppe.client.decisions.environment import host_and_port
from steppe.client.mesh.control_plane import group_variables
from steppe.client.mesh.directory import ProxyDirectory
from steppe.client.mesh.plans import plan_for
from steppe.client.runners.ledger import Ledger
from steppe.client.steps.site import Site
from steppe.mesh.admin import Stats
from steppe.mesh.plan import Plan
from steppe.mesh.xds import parts
from steppe.model.errors import Refusal
from steppe.model.mesh import ProxyStatus, ServiceName, UpstreamStatus
from steppe.model.proxies import is_built_in, proxied_by


async def proxy_statuses(ledgers: Iterable[Ledger]) -> tuple[ProxyStatus, ...]:
    asked = [_status(*proxy) for ledger in ledgers for proxy in _proxies(ledger)]
    return tuple(await asyncio.gather(*asked))


def _proxies(ledger: Ledger) -> Iterator[tuple[Site, connect.Member]]:
    orders = ledger.orders
    for task in orders.group.tasks:
        service = proxied_by(task, orders.group)
        if service and is_built_in(service, ledger.node.fingerprint.attributes):
            yield Site(ledger, task.name), connect.member(orders, service, group_variables(ledger))


async def _status(site: Site, member: connect.Member) -> ProxyStatus:
    ledger, record = site.ledger, site.record
    status = ProxyStatus(
        alloc_id=ledger.id,
        node_id=ledger.node.id,
        job_id=ledger.orders.job.id,
        task=site.name,
        service=ServiceName(namespace=ledger.orders.job.namespace, name=member.name),
        kind="sidecar" if member.kind == "proxy" else "ingress",
        state="down",
    )
    if not (record.stage == "running" and record.proxy):
        return replace(status, problem=record.state.events[-1].display_message)
    status = replace(status, state=record.proxy.stage)
    try:
        return await _as_envoy_says(status, site, plan_for(member, ledger.progress.loopback))
    except Refusal as refusal:
        return replace(status, problem=str(refusal))


async def _as_envoy_says(status: ProxyStatus, site: Site, plan: Plan) -> ProxyStatus:
    directory = ProxyDirectory(site, plan)
    known, versions = directory.recall(), directory.versions()
    with directory.admin() as admin:
        stats = await admin.stats()
        status = replace(
            status,
            envoy_version=await admin.version(),
            upstreams=_upstreams(plan, stats),
            rejected=tuple([await admin.explain(each) for each in stats.rejected(versions)]),
        )
    if not known or {parts.TRUST, parts.IDENTITY} & set(stats.behind(versions)):
        return status
    return replace(
        status,
        certificate_expires_at=known.credentials.leaf.expires_at,
        trusted_root_ids=tuple(root.id for root in known.policy.roots),
    )


def _upstreams(plan: Plan, stats: Stats) -> tuple[UpstreamStatus, ...]:
    return tuple(
        UpstreamStatus(
            destination=destination.service,
            address=host_and_port(*outlet.addresses[0]),
            instances=stats.count(f"cluster.{name}.membership_total"),
            healthy=stats.count(f"cluster.{name}.membership_healthy"),
        )
        for name, (outlet, destination) in plan.routes.items()
    )
