"""Guards: the functions that decide whether a caller may use a route. Each route names one.

A guard runs before the handler, and again whenever rights change while a read is open. It cannot
see the body: where the body matters, the handler checks the rest with `require`.
"""

from steppe.api.request import ApiRequest
from steppe.api.router import Guard
from steppe.auth.capabilities import ClusterRule
from steppe.driverspec.catalog import traits_of
from steppe.model.allocation import Allocation
from steppe.model.cluster import ALL_POOL
from steppe.model.deployment import Deployment
from steppe.model.errors import Forbidden
from steppe.model.evaluation import Evaluation
from steppe.model.job import Job
from steppe.server.kinds import read_rules
from steppe.server.kinds.kind import StoredKind

DENIED = "Permission denied"  # never with details, which could leak information


def require(allowed: bool) -> None:
    if not allowed:
        raise Forbidden(DENIED)


def public(_: ApiRequest) -> bool:
    """Needs no token."""
    return True


def management(request: ApiRequest) -> bool:
    """Needs a management token."""
    return request.may.management


def has_token_or_rule(request: ApiRequest) -> bool:
    """Needs any token or policy rule. The handler shows only what the caller may see."""
    return bool(request.caller.token or request.may.rules)


def any_node(request: ApiRequest) -> bool:
    """Needs a node's secret."""
    return bool(request.caller.node_id)


def any_of(*guards: Guard) -> Guard:
    return lambda request: any(guard(request) for guard in guards)


def all_of(*guards: Guard) -> Guard:
    return lambda request: all(guard(request) for guard in guards)


def cluster(rule: ClusterRule, capability: str) -> Guard:
    return lambda request: request.may.cluster(rule, capability)


def namespace(*capabilities: str) -> Guard:
    """Needs one of them in the query's namespace. For `*`, any will do: the handler filters."""
    return _admitting(read_rules.in_namespace(*capabilities))


def readable(kind: StoredKind) -> Guard:
    """The caller may read some records of the kind. The handler leaves out the others."""
    return _admitting(kind.read)


def _admitting(rule: read_rules.ReadRule) -> Guard:
    return lambda request: rule.allows_some(request.may, request.state, request.namespace)


def some_namespace(capability: str) -> Guard:
    """Needs the capability in any namespace. For a route whose body names the namespace."""
    return lambda r: any(r.may.namespace(each.name, capability) for each in r.state.namespaces)


def named_namespace(request: ApiRequest) -> bool:
    """Needs any right in the namespace."""
    return request.may.see_namespace(request.path["name"])


def node_pool(capability: str) -> Guard:
    """Needs the capability on the pool in the path, or on any pool if the path names none."""

    def guard(request: ApiRequest) -> bool:
        if "name" in request.path:
            return request.may.node_pool(request.path["name"], capability)
        return read_rules.in_some_node_pool(request.may, capability)

    return guard


def variable(capability: str) -> Guard:
    return lambda r: r.may.variable(r.namespace, r.path["path"], capability)


def write_variable(request: ApiRequest) -> bool:
    """Needs `variable:write`. Any namespace will do here: the handler checks the body's."""
    path, spaces = request.path["path"], request.state.namespaces
    return any(request.may.variable(each.name, path, "write") for each in spaces)


def stop_job(request: ApiRequest) -> bool:
    """Needs `deregister-job`, or `purge-job` to purge."""
    capability = "purge-job" if request.flag("purge") else "deregister-job"
    return request.may.namespace(request.namespace, capability)


def allocation(capability: str) -> Guard:
    return lambda r: _owner_allows(r, r.state.allocations.get(r.path["id"]), capability)


def evaluation(capability: str) -> Guard:
    return lambda r: _owner_allows(r, r.state.evaluations.get(r.path["id"]), capability)


def deployment(capability: str) -> Guard:
    return lambda r: _owner_allows(r, r.state.deployments.get(r.path["id"]), capability)


def exec_in_task(request: ApiRequest) -> bool:
    """Needs `alloc-exec`, and `alloc-node-exec` too if the task is not isolated from its node."""
    found = request.state.allocations.get(request.path.get("id", request.query.get("allocID", "")))
    group = request.state.job_of(found).group(found.task_group) if found else None
    task = group.task(request.query.get("task", "")) if group else None
    tasks = (task,) if task else group.tasks if group else ()
    isolated = all(traits_of(each.driver).is_isolated for each in tasks)
    needed = ["alloc-exec"] if isolated else ["alloc-exec", "alloc-node-exec"]
    return all(_owner_allows(request, found, each) for each in needed)


def successor_node(request: ApiRequest) -> bool:
    """Needs the secret of the node that runs the allocation's replacement, or a later one."""
    if not (node_id := request.caller.node_id):
        return False
    state, seen = request.state, set()
    for successor in (each for each in state.allocations_on_node[node_id] if each.is_live):
        earlier = successor.previous_allocation
        while earlier not in seen and (found := state.allocations.get(earlier)):
            seen.add(earlier)
            earlier = found.previous_allocation
        seen.add(earlier)  # already collected: the node may be told that it is gone
    return request.path["id"] in seen


def may_run(request: ApiRequest, job: Job, capability: str) -> bool:
    """Whether the caller has the capability on the job, and may use its volumes and node pool.

    A host volume must be granted. A node pool is open unless a rule denies it.
    """
    may = request.may
    if may.management:
        return True
    pools = [each.name for each in request.state.node_pools if job.node_pool == ALL_POOL]
    volumes = [each for group in job.task_groups for each in group.volumes.values()]
    needed = [capability]
    needed += ["csi-register-plugin"] * any(group.csi_plugins for group in job.task_groups)
    needed += ["csi-mount-volume"] * any(each.type == "csi" for each in volumes)
    mounts = (
        # A `per_alloc` volume such as "data[0]" is granted under its base name.
        (each.source.partition("[")[0], "mount-readonly" if each.read_only else "mount-readwrite")
        for each in volumes
        if each.type == "host"
    )
    return (
        all(may.namespace(job.namespace, each) for each in needed)
        and not any(may.denies("node_pool", each) for each in [job.node_pool, *pools])
        and all(may.host_volume(*each) for each in mounts)
    )


def in_every_namespace(request: ApiRequest, capability: str) -> bool:
    return all(request.may.namespace(each.name, capability) for each in request.state.namespaces)


def _owner_allows(
    request: ApiRequest, record: Allocation | Evaluation | Deployment | None, capability: str
) -> bool:
    """Check the capability in the record's namespace.

    For an unknown ID it is needed in every namespace, or a 404 would reveal which IDs exist.
    """
    if record is None:
        return in_every_namespace(request, capability)
    return request.may.namespace(record.namespace, capability)
