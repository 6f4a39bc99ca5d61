"""Routes for the built-in ingress, and the check of the certificates that a job brings."""

from aiohttp import web
from msgspec.structs import replace

from steppe.api.access.guards import require
from steppe.api.reading.listing import shows_jobs_of
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.model.errors import Invalid, NotFound
from steppe.model.ingress import OWN_CA, IngressHost
from steppe.model.job import Job
from steppe.model.time import to_datetime
from steppe.server import variables
from steppe.server.ingress.hosts import next_issue
from steppe.server.ingress.proxies import proxy_statuses
from steppe.server.ingress.routes import route_table
from steppe.server.workloads.hosts import declared


async def status(request: ApiRequest) -> web.Response:
    """The ingress's `Proxies`, and the namespace's `Routes` and `Certificates`."""

    def is_shown(namespace: str) -> bool:
        return bool(namespace) and shows_jobs_of(request, namespace)

    state = request.state
    proxies = [
        replace(each, tokens=(), traffic=tuple(t for t in each.traffic if is_shown(t.namespace)))
        for each in await proxy_statuses(state, request.server.sessions)
    ]
    hosts = sorted(state.ingress_hosts, key=lambda each: each.host)
    answer = {
        "Proxies": proxies,
        "Routes": [each for each in route_table(state) if is_shown(each.namespace)],
        "Certificates": [_view(e) for e in hosts if e.wanted_issuer and is_shown(e.namespace)],
    }
    return reply(request, answer, state.index)


async def authority(request: ApiRequest) -> web.Response:
    """The `Certificate` of the ingress's own CA."""
    if not (issuer := request.state.ingress_issuers.get(OWN_CA)):
        raise NotFound("the ingress has no CA: it is made for the first host that needs one")
    return reply(request, {"Certificate": issuer.certificate}, issuer.modify_index)


def check_ingress(request: ApiRequest, job: Job) -> list[str]:
    """Warnings. Raises Invalid for a bad certificate, or Forbidden for one not the caller's."""
    state, routes = request.state, [each.ingress for each in declared(job)]
    if not routes:
        return []
    warnings = []
    if not state.ingress_nodes[True]:
        warnings.append("no node has ingress enabled, so nothing serves the job's routes yet")
    for host, path in sorted(
        {(each.host, each.certificate) for each in routes if each.certificate}
    ):
        from steppe.server.ingress.x509 import checked

        require(request.may.variable(job.namespace, path, "read"))
        if not (variable := variables.read(state, request.server.keyring, job.namespace, path)):
            warnings.append(f'variable "{path}" does not exist yet, so {host} has no certificate')
            continue
        try:
            checked(variable.items, host, request.server.store.clock())
        except Invalid as error:
            raise Invalid(f'ingress certificate: variable "{path}": {error}') from None
    return warnings


def _view(host: IngressHost) -> dict[str, object]:
    due = 0 if host.variable_index else next_issue(host)
    return {
        "Host": host.host,
        "Namespace": host.namespace,
        "Issuer": host.issuer or host.wanted_issuer,
        "ExpiresAt": to_datetime(host.expires_at) if host.chain else None,
        "NextAttemptAt": to_datetime(due) if due else None,
        "Problem": host.problem,
    }
