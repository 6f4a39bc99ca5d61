"""The route that lists the certificates which an operator must see to."""

from collections.abc import Iterator
from datetime import datetime

from aiohttp import web

from steppe.api.metrics.certificates import active_roots, loaded, validity
from steppe.api.reading.listing import shows_jobs_of
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.model.ingress import VARIABLE, IngressHost
from steppe.model.record import Record
from steppe.model.time import HOUR, Instant, to_datetime, to_instant

_NOTICE = 30 * 24 * HOUR
_LAST_PART = 6  # of a short life. Renewal is due well before its last sixth


class ExpiringCertificate(Record, frozen=True, kw_only=True):
    kind: str
    name: str
    namespace: str = ""
    expires_at: datetime | None  # None if there is no certificate yet
    problem: str = ""


async def expiring(request: ApiRequest) -> web.Response:
    """The certificates of this agent, the mesh's CA and ingress hosts that end within 30 days and
    are overdue for renewal, and the hosts for which none could be had."""
    state, now = request.state, request.server.store.clock()
    found = list(_of_cluster(request, now))
    found += (
        ExpiringCertificate(
            kind="ingress",
            name=each.host,
            namespace=each.namespace,
            expires_at=to_datetime(each.expires_at) if each.chain else None,
            problem=each.problem,
        )
        for each in sorted(state.ingress_hosts, key=lambda each: (each.expires_at, each.host))
        if each.namespace and shows_jobs_of(request, each.namespace) and _is_due(each, now)
    )
    return reply(request, found, state.index)


def _of_cluster(request: ApiRequest, now: Instant) -> Iterator[ExpiringCertificate]:
    """Any caller may know of these: the metrics, which are public, give the same times."""
    context = request.context
    own = loaded(context.transport.certificates)
    named = [(f"agent-{kind}", context.agent.name, der) for kind, der in own.items()]
    named += [("mesh-ca", "mesh", der) for der in active_roots(request.state)]
    for kind, name, der in named:
        start, end = map(to_instant, validity(der))
        if end - now < min(_NOTICE, (end - start) // _LAST_PART):
            yield ExpiringCertificate(kind=kind, name=name, expires_at=to_datetime(end))


def _is_due(host: IngressHost, now: Instant) -> bool:
    if not (host.wanted_issuer and (host.chain or host.problem)):
        return False
    notice = _NOTICE
    if not host.wanted_issuer.startswith(VARIABLE):  # it renews itself, so only a delay is news
        notice = min(notice, (host.expires_at - host.renew_at) // 2)
    return bool(host.problem) or host.expires_at - now < notice
