"""Every route of the API, with the guard that says who may call it."""

from dataclasses import replace

from steppe.api.access import guards
from steppe.api.access.guards import (
    all_of,
    allocation,
    any_of,
    cluster,
    deployment,
    evaluation,
    has_token_or_rule,
    management,
    namespace,
    node_pool,
    public,
    readable,
    some_namespace,
    variable,
)
from steppe.api.access_table import ACCESS_ROUTES
from steppe.api.batch_table import BATCH_ROUTES
from steppe.api.check_and_set import check_leader
from steppe.api.mesh_table import MESH_ROUTES
from steppe.api.router import Route
from steppe.api.routes import (
    agent,
    allocations,
    certificates,
    child_jobs,
    client,
    deployments,
    disks,
    evaluations,
    events,
    exec_sessions,
    files,
    health,
    host,
    job_statuses,
    job_submission,
    job_versions,
    jobs,
    keyring,
    metrics,
    monitor,
    namespaces,
    node_identities,
    node_pools,
    nodes,
    operator,
    peers,
    quotas,
    scaling,
    search,
    services,
    snapshots,
    variables,
)
from steppe.api.routes.enrolment import ENROLMENT_ROUTES
from steppe.api.routes.identities import IDENTITY_ROUTES
from steppe.api.routes.membership import MEMBERSHIP_ROUTES
from steppe.api.routes.unsupported import unsupported
from steppe.api.service_table import SERVICE_ROUTES
from steppe.api.storage_table import STORAGE_ROUTES
from steppe.server.kinds.catalog import NODE_POOLS, VARIABLES

_READ_JOB = namespace("read-job")
_READ_NODES = cluster("node", "read")
_WRITE_NODES = cluster("node", "write")
_READ_ALLOC = allocation("read-job")
_CONTROL_ALLOC = allocation("alloc-lifecycle")
_GC = allocation("gc-allocation")
_READ_FILES = allocation("read-fs")
_REGISTER = some_namespace("register-job")
_DISPATCH = namespace("dispatch-job")
_PLAN = some_namespace("plan-job")
_VALIDATE = any_of(some_namespace("read-job"), _REGISTER)
_SET_HEALTH = deployment("set-alloc-health-deployment")
_LIST_POOL_JOBS = all_of(node_pool("read"), namespace("list-jobs"))
_DELETE_SERVICE = namespace("delete-service-registration")
_TAKE_DISK = any_of(guards.successor_node, management)
_WRITE_QUOTAS = cluster("quota", "write")
_SAVE_SNAPSHOT = cluster("operator", "snapshot-save")
_DELETE_KEYS = cluster("operator", "keyring-delete")
_READ_OPERATOR = cluster("operator", "read")
_WRITE_OPERATOR = cluster("operator", "write")

# An agent without a server tries to answer these itself, before it forwards them.
_LOCAL = (
    Route("GET", "allocation/{id}/checks", services.checks, _READ_ALLOC),
    Route("GET", "client/stats", client.host_stats, _READ_NODES),
    Route("GET", "client/gc", client.collect_node, _WRITE_NODES, audited=True),
    Route("PUT", "client/gc", client.collect_node, _WRITE_NODES),
    Route("GET", "client/identity", node_identities.read, _READ_NODES),
    Route("GET", "client/metadata", client.read_meta, _READ_NODES),
    Route("PUT", "client/metadata", client.update_meta, _WRITE_NODES),
    Route("GET", "client/allocation/{id}/stats", client.allocation_stats, _READ_ALLOC),
    Route("GET", "client/allocation/{id}/checks", services.checks, _READ_ALLOC),
    Route("PUT", "client/allocation/{id}/signal", client.signal, _CONTROL_ALLOC),
    Route("PUT", "client/allocation/{id}/restart", client.restart, _CONTROL_ALLOC),
    Route("GET", "client/allocation/{id}/gc", client.collect_allocation, _GC, audited=True),
    Route("PUT", "client/allocation/{id}/gc", client.collect_allocation, _GC),
    Route(
        "GET",
        "client/allocation/{id}/exec",
        exec_sessions.execute,
        guards.exec_in_task,
        audited=True,
    ),
    Route("GET", "client/allocation/{id}/snapshot", disks.export, _TAKE_DISK),
    Route("GET", "client/fs/ls/{id}", files.list_files, _READ_FILES),
    Route("GET", "client/fs/stat/{id}", files.stat, _READ_FILES),
    Route("GET", "client/fs/cat/{id}", files.cat, _READ_FILES),
    Route("GET", "client/fs/readat/{id}", files.read_at, _READ_FILES),
    Route("GET", "client/fs/stream/{id}", files.stream, _READ_FILES),
    Route("GET", "client/fs/logs/{id}", files.logs, allocation("read-logs")),
    Route("GET", "agent/self", agent.describe, cluster("agent", "read")),
    Route("GET", "agent/health", agent.health, public),
    Route("GET", "agent/monitor", monitor.monitor, cluster("agent", "read"), local=True),
    Route("GET", "agent/monitor/export", monitor.export, cluster("agent", "read")),
    Route("GET", "agent/servers", agent.servers, cluster("agent", "read")),
    Route("PUT", "agent/servers", agent.set_servers, cluster("agent", "write")),
    Route("PUT", "agent/reload", agent.reload, cluster("agent", "write")),
    Route("GET", "agent/host", host.describe, cluster("agent", "read")),
    Route("GET", "metrics", metrics.read, public),
)

ROUTES = (
    *(replace(each, local=True) for each in _LOCAL),
    *ACCESS_ROUTES,
    *IDENTITY_ROUTES,
    *MESH_ROUTES,
    *STORAGE_ROUTES,
    *BATCH_ROUTES,
    *SERVICE_ROUTES,
    *ENROLMENT_ROUTES,
    *MEMBERSHIP_ROUTES,
    #
    Route("GET", "jobs", jobs.list_all, namespace("list-jobs")),
    Route("PUT", "jobs", job_submission.register, _REGISTER, record=job_submission.submitted),
    Route("GET", "jobs/statuses", job_statuses.list_all, _READ_JOB),
    Route("PUT", "jobs/statuses", job_statuses.list_all, _READ_JOB),
    Route("GET", "jobs/health", health.of_jobs, namespace("list-jobs")),
    Route("GET", "jobs/health/counts", health.count_jobs, namespace("list-jobs")),
    Route("PUT", "jobs/parse", job_submission.parse, namespace("parse-job")),
    Route("PUT", "validate/job", job_submission.validate, _VALIDATE),
    Route("GET", "job/{job*}", jobs.read, _READ_JOB),
    Route("PUT", "job/{job*}", job_submission.register, _REGISTER, record=job_submission.submitted),
    Route("DELETE", "job/{job*}", jobs.deregister, guards.stop_job),
    Route("PUT", "job/{job*}/plan", job_submission.plan, _PLAN, record=job_submission.submitted),
    Route("PUT", "job/{job*}/evaluate", jobs.evaluate, namespace("evaluate-job")),
    Route("GET", "job/{job*}/summary", jobs.summary, _READ_JOB),
    Route("GET", "job/{job*}/health", health.of_job, _READ_JOB),
    Route("GET", "job/{job*}/explain", jobs.explanation, _READ_JOB),
    Route("GET", "job/{job*}/actions", jobs.actions, _READ_JOB),
    Route("GET", "job/{job*}/action", exec_sessions.run_action, guards.exec_in_task, audited=True),
    Route("GET", "job/{job*}/allocations", allocations.of_job, _READ_JOB),
    Route("GET", "job/{job*}/evaluations", evaluations.of_job, _READ_JOB),
    Route("GET", "job/{job*}/deployments", deployments.of_job, _READ_JOB),
    Route("GET", "job/{job*}/deployment", deployments.latest_of_job, _READ_JOB),
    Route("GET", "job/{job*}/versions", job_versions.list_versions, _READ_JOB),
    Route("GET", "job/{job*}/submission", job_versions.submission, _READ_JOB),
    Route("PUT", "job/{job*}/revert", job_versions.revert, namespace("revert-job")),
    Route("PUT", "job/{job*}/stable", job_versions.set_stable, namespace("stable-job")),
    Route("PUT", "job/{job*}/versions/{tag}/tag", job_versions.tag, namespace("tag-job-version")),
    Route(
        "DELETE", "job/{job*}/versions/{tag}/tag", job_versions.untag, namespace("tag-job-version")
    ),
    Route("PUT", "job/{job*}/dispatch", child_jobs.dispatch, _DISPATCH),
    Route("PUT", "job/{job*}/dispatch/payload", child_jobs.dispatch_payload, _DISPATCH),
    Route("PUT", "job/{job*}/periodic/force", child_jobs.force, namespace("force-periodic-job")),
    Route("GET", "job/{job*}/scale", scaling.status, namespace("read-job-scaling")),
    Route("PUT", "job/{job*}/scale", scaling.scale, namespace("scale-job")),
    Route("GET", "scaling/policies", scaling.list_policies, namespace("list-scaling-policies")),
    Route("GET", "scaling/policy/{id}", scaling.read_policy, scaling.may_read_policy),
    #
    Route("GET", "allocations", allocations.list_all, _READ_JOB),
    Route("GET", "allocation/{id}", allocations.read, any_of(_READ_ALLOC, guards.successor_node)),
    Route("PUT", "allocation/{id}/stop", allocations.stop, _CONTROL_ALLOC),
    #
    Route("GET", "evaluations", evaluations.list_all, _READ_JOB),
    Route("DELETE", "evaluations", evaluations.delete, management),
    Route("GET", "evaluations/count", evaluations.count, _READ_JOB),
    Route("GET", "evaluation/{id}", evaluations.read, evaluation("read-job")),
    Route("GET", "evaluation/{id}/allocations", allocations.of_evaluation, evaluation("read-job")),
    #
    Route("GET", "deployments", deployments.list_all, _READ_JOB),
    Route("GET", "deployment/{id}", deployments.read, deployment("read-job")),
    Route("GET", "deployment/allocations/{id}", allocations.of_deployment, deployment("read-job")),
    Route("PUT", "deployment/promote/{id}", deployments.promote, deployment("promote-deployment")),
    Route("PUT", "deployment/pause/{id}", deployments.pause, deployment("pause-deployment")),
    Route("PUT", "deployment/fail/{id}", deployments.fail, deployment("fail-deployment")),
    Route("PUT", "deployment/allocation-health/{id}", deployments.set_health, _SET_HEALTH),
    #
    Route("PUT", "acl/identity/client-introduction-token", node_identities.introduce, _WRITE_NODES),
    Route("GET", "nodes", nodes.list_all, _READ_NODES),
    Route("GET", "nodes/health", health.of_nodes, _READ_NODES),
    Route("GET", "node/{id}", nodes.read, _READ_NODES),
    Route("GET", "node/{id}/allocations", allocations.on_node, _READ_NODES),
    Route("GET", "node/{id}/drain", nodes.drain_outlook, _READ_NODES),
    Route("PUT", "node/{id}/drain", nodes.drain, _WRITE_NODES),
    Route("PUT", "node/{id}/eligibility", nodes.set_eligibility, _WRITE_NODES),
    Route("PUT", "node/{id}/evaluate", nodes.evaluate, _WRITE_NODES),
    Route("PUT", "node/{id}/purge", nodes.purge, _WRITE_NODES),
    #
    Route("GET", "node/pools", node_pools.list_all, readable(NODE_POOLS)),
    Route("PUT", "node/pools", node_pools.put, node_pool("write"), record=check_leader),
    Route("GET", "node/pool/{name}", node_pools.read, node_pool("read")),
    Route("PUT", "node/pool/{name}", node_pools.put, node_pool("write"), record=check_leader),
    Route(
        "DELETE", "node/pool/{name}", node_pools.delete, node_pool("delete"), record=check_leader
    ),
    Route("GET", "node/pool/{name}/nodes", nodes.of_pool, all_of(node_pool("read"), _READ_NODES)),
    Route("GET", "node/pool/{name}/jobs", jobs.of_pool, _LIST_POOL_JOBS),
    #
    Route("GET", "quotas", quotas.list_all, has_token_or_rule),
    Route("GET", "quota-usages", quotas.list_usages, has_token_or_rule),
    Route("PUT", "quota", quotas.put, _WRITE_QUOTAS),
    Route("GET", "quota/{name}", quotas.read, quotas.may_read),
    Route("PUT", "quota/{name}", quotas.put, _WRITE_QUOTAS),
    Route("DELETE", "quota/{name}", quotas.delete, _WRITE_QUOTAS),
    Route("GET", "quota/usage/{name}", quotas.read_usage, quotas.may_read),
    #
    Route("GET", "namespaces", namespaces.list_all, has_token_or_rule),
    Route("PUT", "namespace", namespaces.put, management, record=check_leader),
    Route("GET", "namespace/{name}", namespaces.read, guards.named_namespace),
    Route("PUT", "namespace/{name}", namespaces.put, management, record=check_leader),
    Route("DELETE", "namespace/{name}", namespaces.delete, management, record=check_leader),
    #
    Route("GET", "vars", variables.list_all, readable(VARIABLES)),
    Route("GET", "var/{path*}", variables.read, variable("read")),
    Route("PUT", "var/{path*}", variables.put, guards.write_variable),
    Route("DELETE", "var/{path*}", variables.delete, variable("destroy")),
    #
    Route("GET", "services", services.list_all, namespace("read-services")),
    Route("GET", "service/{name}", services.read, namespace("read-services")),
    Route("DELETE", "service/{name}/{id}", services.delete, _DELETE_SERVICE),
    Route("GET", "job/{job*}/services", services.of_job, _READ_JOB),
    Route("GET", "allocation/{id}/services", services.of_allocation, _READ_ALLOC),
    #
    Route("GET", "agent/members", agent.members, _READ_NODES),
    Route("PUT", "agent/force-leave", agent.force_leave, cluster("agent", "write")),
    Route("GET", "status/leader", agent.leader, public),
    Route("GET", "status/peers", agent.peers, public),
    Route("GET", "certificates/expiring", certificates.expiring, has_token_or_rule),
    Route("GET", "regions", agent.regions, public),
    #
    Route("GET", "operator/scheduler/configuration", operator.read_scheduler, _READ_OPERATOR),
    Route("PUT", "operator/scheduler/configuration", operator.put_scheduler, _WRITE_OPERATOR),
    Route("GET", "operator/raft/configuration", peers.list_peers, _READ_OPERATOR),
    Route("DELETE", "operator/raft/peer", peers.remove_peer, management),
    Route("PUT", "operator/raft/transfer-leadership", peers.transfer_leadership, management),
    Route("GET", "operator/autopilot/health", peers.health, _READ_OPERATOR),
    Route("GET", "operator/autopilot/configuration", peers.read_autopilot, _READ_OPERATOR),
    Route("PUT", "operator/autopilot/configuration", peers.put_autopilot, _WRITE_OPERATOR),
    Route(
        "GET",
        "operator/upgrade-check/vault-workload-identity",
        operator.check_vault_upgrade,
        _READ_OPERATOR,
    ),
    Route("GET", "operator/upgrade", operator.upgrade_status, all_of(_READ_OPERATOR, _READ_NODES)),
    Route("GET", "operator/snapshot", snapshots.save, _SAVE_SNAPSHOT, audited=True),
    Route("PUT", "operator/snapshot", snapshots.restore, management),
    Route("PUT", "operator/accept-loss", operator.accept_loss, management),
    Route("GET", "operator/keyring/keys", keyring.list_keys, cluster("operator", "keyring-read")),
    Route("PUT", "operator/keyring/rotate", keyring.rotate, cluster("operator", "keyring-rotate")),
    Route("DELETE", "operator/keyring/key/{id}", keyring.remove, _DELETE_KEYS),
    Route("PUT", "system/gc", operator.collect_garbage, management),
    Route("PUT", "system/reconcile/summaries", operator.recount_summaries, management),
    Route("PUT", "search", search.by_prefix, search.may_search),
    Route("PUT", "search/fuzzy", search.fuzzy, search.may_search),
    Route("GET", "event/stream", events.stream, events.may_follow),
)

UNSUPPORTED_ROUTES = (
    *unsupported("Sentinel policies", "sentinel/{rest*}"),
    *unsupported("sizing recommendations", "recommendations", "recommendations/{rest*}"),
    *unsupported("sizing recommendations", "recommendation", "recommendation/{rest*}"),
    *unsupported("multi-region deployments", "deployment/unblock/{id}"),
    *unsupported("task schedules", "client/allocation/{id}/pause"),
    *unsupported("node identities that expire", "client/identity/renew"),
    *unsupported("licenses and usage reports", "operator/license", "operator/utilization"),
    *unsupported("gossip", "agent/join", "agent/keyring/{rest*}"),
    *unsupported("Go's profiles", "agent/pprof/{rest*}"),
    *unsupported("scheduler workers", "agent/schedulers", "agent/schedulers/{rest*}"),
)
