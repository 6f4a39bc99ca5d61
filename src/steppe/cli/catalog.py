"""Every command, by the words that call it. Only the module of the one called is imported."""

import importlib
from collections.abc import Sequence
from typing import NamedTuple

import click


class Entry(NamedTuple):
    target: str  # "module:attribute" below steppe.cli.commands; empty for a group
    summary: str


def _group(summary: str) -> Entry:
    return Entry("", summary)


def _shortcut(name: str) -> Entry:
    return Entry(COMMANDS[name].target, f'Short for "{name}".')


COMMANDS = {
    "": _group("Steppe runs Nomad's job files, agent configuration and HTTP API."),
    "agent": Entry("agent:agent", "Run a server, a node or both."),
    "up": Entry("up:up", "Start Steppe on this machine and run jobs."),
    "down": Entry("up:down", 'Stop everything that "up" started.'),
    "check": Entry("check:check", "Say how job files and configuration would fare on Steppe."),
    "import": Entry("importing.command:import_cluster", "Copy what a live Nomad holds."),
    "completion": Entry("completion:script", "Print a shell's completion script."),
    "ui": Entry("ui:ui", "Open the web UI."),
    "config": _group("Work with an agent's configuration."),
    "config validate": Entry("check:validate_configuration", "Check one agent's configuration."),
    "status": Entry("status:status", "Show whatever an ID or a name refers to."),
    "agent-info": Entry("system:agent_info", "Show an agent's own figures."),
    "version": Entry("system:version", "Show Steppe's version."),
    "job": _group("Run, change and examine jobs."),
    "job action": Entry("alloc.exec:action", "Run an action that a job declares."),
    "job allocs": Entry("job.inspect:allocs", "List a job's allocations."),
    "job deployments": Entry("job.inspect:deployments", "List a job's deployments."),
    "job dispatch": Entry("job.launch:dispatch", "Launch a parameterized job."),
    "job eval": Entry("job.change:evaluate", "Have the scheduler look at a job again."),
    "job explain": Entry("job.inspect:explain", "Say why a job runs where it does, or waits."),
    "job history": Entry("job.versions:history", "List a job's versions."),
    "job init": Entry("job.init:init", "Write an example job file."),
    "job inspect": Entry("job.inspect:inspect", "Print a job as it is stored."),
    "job periodic": _group("Work with periodic jobs."),
    "job periodic force": Entry("job.launch:force", "Launch a periodic job now."),
    "job plan": Entry("job.plan:plan", "Show what running a job file would change."),
    "job promote": Entry("deployment:promote_job", "Promote a job's canaries."),
    "job restart": Entry("job.restart:restart", "Restart or move a job's allocations in batches."),
    "job revert": Entry("job.versions:revert", "Go back to an earlier version of a job."),
    "job run": Entry("job.run:run", "Run a new job, or update one."),
    "job scale": Entry("job.change:scale", "Change the count of a job's group."),
    "job scaling-events": Entry("job.inspect:scaling_events", "List a job's changes of count."),
    "job start": Entry("job.change:start", "Start stopped jobs again."),
    "job status": Entry("job.status:status", "List jobs, or show one."),
    "job stop": Entry("job.change:stop", "Stop jobs."),
    "job tag": _group("Name versions of a job, which also keeps them."),
    "job tag apply": Entry("job.versions:tag", "Give a version of a job a name."),
    "job tag unset": Entry("job.versions:untag", "Remove the name of a version."),
    "job validate": Entry("job.run:validate", "Check a job file without running it."),
    "alloc": _group("Examine and control allocations."),
    "alloc checks": Entry("service:checks", "Show the results of an allocation's health checks."),
    "alloc exec": Entry("alloc.exec:execute", "Run a command inside a task."),
    "alloc fs": Entry("alloc.files:fs", "List or print an allocation's files."),
    "alloc logs": Entry("alloc.files:logs", "Print a task's output."),
    "alloc restart": Entry("alloc.control:restart", "Restart an allocation's tasks in place."),
    "alloc signal": Entry("alloc.control:signal", "Send a signal to an allocation's tasks."),
    "alloc status": Entry("alloc.status:status", "Show an allocation and its tasks."),
    "alloc stop": Entry("alloc.control:stop", "Stop an allocation and have it replaced."),
    "node": _group("Examine and control nodes."),
    "node config": Entry("system:node_config", "List the servers that an agent knows."),
    "node drain": Entry("node.drain:drain", "Move all work off a node."),
    "node eligibility": Entry("node.drain:eligibility", "Allow or forbid new work on a node."),
    "node meta": _group("Read and change a node's metadata."),
    "node meta apply": Entry("node.meta:apply", "Set or unset metadata on a running node."),
    "node meta read": Entry("node.meta:read", "Show a node's metadata."),
    "node pool": _group("Manage node pools."),
    "node pool apply": Entry("node.pool:apply", "Create or update a node pool from a file."),
    "node pool delete": Entry("node.pool:delete", "Delete a node pool."),
    "node pool info": Entry("node.pool:info", "Show a node pool."),
    "node pool init": Entry("node.pool:init", "Write an example node pool file."),
    "node pool jobs": Entry("node.pool:jobs", "List the jobs in a node pool."),
    "node pool list": Entry("node.pool:list_pools", "List node pools."),
    "node pool nodes": Entry("node.pool:nodes", "List the nodes in a node pool."),
    "node status": Entry("node.status:status", "List nodes, or show one."),
    "deployment": _group("Follow and steer rollouts."),
    "deployment fail": Entry("deployment:fail", "Mark a deployment as failed."),
    "deployment list": Entry("deployment:list_deployments", "List deployments."),
    "deployment pause": Entry("deployment:pause", "Pause a deployment."),
    "deployment promote": Entry("deployment:promote", "Promote a deployment's canaries."),
    "deployment resume": Entry("deployment:resume", "Resume a paused deployment."),
    "deployment status": Entry("deployment:status", "Show or follow a deployment."),
    "eval": _group("Examine the scheduler's evaluations."),
    "eval list": Entry("evaluation:list_evaluations", "List evaluations."),
    "eval status": Entry("evaluation:status", "Show or follow an evaluation."),
    "event": _group("Follow what happens in the cluster."),
    "event stream": Entry("event:stream", "Print events as they happen."),
    "intention": _group("Say which services in the mesh may call which."),
    "intention check": Entry("intention:check", "Say whether a call would be allowed."),
    "intention create": Entry("intention:create", "Allow or deny calls."),
    "intention delete": Entry("intention:delete", "Delete an intention."),
    "intention list": Entry("intention:list_intentions", "List intentions."),
    "mesh": _group("Examine Steppe's own service mesh."),
    "mesh ca": _group("Manage the mesh's certificate authority."),
    "mesh ca list": Entry("mesh:list_roots", "List the roots that proxies trust."),
    "mesh ca rotate": Entry("mesh:rotate", "Replace the root, and drop no connection."),
    "mesh status": Entry("mesh:status", "Show each proxy and its upstreams."),
    "namespace": _group("Manage namespaces."),
    "namespace apply": Entry("namespace:apply", "Create or update a namespace."),
    "namespace delete": Entry("namespace:delete", "Delete a namespace."),
    "namespace inspect": Entry("namespace:inspect", "Print a namespace as JSON."),
    "namespace list": Entry("namespace:list_namespaces", "List namespaces."),
    "namespace status": Entry("namespace:status", "Show a namespace."),
    "operator": _group("Change settings of the whole cluster."),
    "operator metrics": Entry("metrics:show", "Print an agent's metrics."),
    "operator api": Entry("raw_api:call", "Call the HTTP API with the CLI's connection."),
    "operator raft": _group("See which servers could lead."),
    "operator raft list-peers": Entry("system:list_peers", "List the living servers."),
    "operator root": _group("Manage the keys that encrypt the state's secrets."),
    "operator root keyring": _group("List and rotate those keys."),
    "operator root keyring list": Entry("keyring:list_keys", "List the keys."),
    "operator root keyring rotate": Entry("keyring:rotate", "Make a new key."),
    "operator etcd": _group("Keep the cluster's state in etcd."),
    "operator etcd keygen": Entry("etcd:keygen", "Make the key file that servers share."),
    "operator etcd move": Entry("etcd:move", "Move a stopped cluster to etcd, or back to SQLite."),
    "operator upgrade": _group("Follow an upgrade of the cluster."),
    "operator upgrade status": Entry("upgrade:status", "Show releases, and what is waited for."),
    "operator scheduler": _group("Read and change the scheduler's settings."),
    "operator scheduler get-config": Entry("scheduling:get_config", "Show scheduler settings."),
    "operator scheduler set-config": Entry("scheduling:set_config", "Change scheduler settings."),
    "operator snapshot": _group("Back up the cluster's state, and bring it back."),
    "operator snapshot inspect": Entry("snapshot:inspect", "Check a snapshot, and list its parts."),
    "operator snapshot restore": Entry("snapshot:restore", "Put the state back to a snapshot's."),
    "operator snapshot save": Entry("snapshot:save", "Save the state to a file."),
    "quota": _group("Manage the limits of namespaces."),
    "quota apply": Entry("quota:apply", "Create or update a quota."),
    "quota delete": Entry("quota:delete", "Delete a quota."),
    "quota init": Entry("quota:init", "Write an example quota file."),
    "quota inspect": Entry("quota:inspect", "Print a quota and its usage as JSON."),
    "quota list": Entry("quota:list_quotas", "List quotas."),
    "quota status": Entry("quota:status", "Show a quota, and how much of it is used."),
    "scaling": _group("Examine what an autoscaler reads."),
    "scaling policy": _group("Examine the scaling blocks of jobs."),
    "scaling policy info": Entry("scaling:info", "Show a scaling policy."),
    "scaling policy list": Entry("scaling:list_policies", "List scaling policies."),
    "server": _group("Examine servers."),
    "server force-leave": Entry("system:force_leave", "Forget a server that has gone."),
    "server members": Entry("system:members", "List the servers."),
    "service": _group("Examine the services in Steppe's own discovery."),
    "service delete": Entry("service:delete", "Remove one instance of a service."),
    "service info": Entry("service:info", "List a service's instances."),
    "service list": Entry("service:list_services", "List services."),
    "tls": _group("Make certificates for a cluster."),
    "tls ca": _group("Make and examine a certificate authority."),
    "tls ca create": Entry("tls:create_authority", "Make a certificate authority."),
    "tls ca info": Entry("tls:describe_authority", "Show a certificate authority."),
    "tls cert": _group("Make and examine certificates."),
    "tls cert create": Entry("tls:create_certificate", "Make a certificate for a role."),
    "tls cert info": Entry("tls:describe_certificate", "Show a certificate."),
    "login": Entry("acl.login:login", "Get a token by logging in."),
    "acl": _group("Manage access control."),
    "acl bootstrap": Entry("acl.tokens:bootstrap", "Make the first management token."),
    "acl token": _group("Manage tokens."),
    "acl token create": Entry("acl.tokens:create", "Create a token."),
    "acl token delete": Entry("acl.tokens:delete", "Delete a token."),
    "acl token info": Entry("acl.tokens:info", "Show a token."),
    "acl token list": Entry("acl.tokens:list_tokens", "List tokens."),
    "acl token self": Entry("acl.tokens:own", "Show the token in use."),
    "acl token update": Entry("acl.tokens:update", "Change a token."),
    "acl policy": _group("Manage policies."),
    "acl policy apply": Entry("acl.policies:apply", "Create or update a policy."),
    "acl policy delete": Entry("acl.policies:delete", "Delete a policy."),
    "acl policy info": Entry("acl.policies:info", "Show a policy."),
    "acl policy list": Entry("acl.policies:list_policies", "List policies."),
    "acl policy self": Entry("acl.policies:own", "List the policies of the token in use."),
    "acl role": _group("Manage roles, which group policies."),
    "acl role create": Entry("acl.policies:create_role", "Create a role."),
    "acl role delete": Entry("acl.policies:delete_role", "Delete a role."),
    "acl role info": Entry("acl.policies:role_info", "Show a role."),
    "acl role list": Entry("acl.policies:list_roles", "List roles."),
    "acl role update": Entry("acl.policies:update_role", "Change a role."),
    "acl auth-method": _group("Manage the ways to log in."),
    "acl auth-method create": Entry("acl.methods:create", "Create an auth method."),
    "acl auth-method delete": Entry("acl.methods:delete", "Delete an auth method and its rules."),
    "acl auth-method info": Entry("acl.methods:info", "Show an auth method."),
    "acl auth-method list": Entry("acl.methods:list_methods", "List auth methods."),
    "acl auth-method update": Entry("acl.methods:update", "Change an auth method."),
    "acl binding-rule": _group("Manage what a login earns."),
    "acl binding-rule create": Entry("acl.methods:create_rule", "Create a binding rule."),
    "acl binding-rule delete": Entry("acl.methods:delete_rule", "Delete a binding rule."),
    "acl binding-rule info": Entry("acl.methods:rule_info", "Show a binding rule."),
    "acl binding-rule list": Entry("acl.methods:list_rules", "List binding rules."),
    "acl binding-rule update": Entry("acl.methods:update_rule", "Change a binding rule."),
    "var": _group("Manage variables."),
    "var get": Entry("variable:get", "Print a variable."),
    "var init": Entry("variable:init", "Write an example variable file."),
    "var list": Entry("variable:list_variables", "List variables."),
    "var purge": Entry("variable:purge", "Delete a variable."),
    "var put": Entry("variable:put", "Create or replace a variable."),
    "system": _group("Housekeeping."),
    "system gc": Entry("system:gc", "Remove finished jobs, allocations and nodes now."),
}
COMMANDS |= {
    name.split()[1]: _shortcut(name)
    for name in (
        *("job run", "job plan", "job validate", "job stop", "job inspect", "job init"),
        *("alloc logs", "alloc exec", "alloc fs"),
    )
}


def load(name: str) -> click.Command:
    entry = COMMANDS[name]
    module, _, attribute = entry.target.partition(":")
    command: click.Command = getattr(
        importlib.import_module(f"steppe.cli.commands.{module}"), attribute
    )
    command.help = command.help or entry.summary
    return command


def find_command(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """The longest run of leading words that names a command or a group, and what follows."""
    name, rest = "", list(arguments)
    while rest and rest[0] and (longer := f"{name} {rest[0]}".lstrip()) in COMMANDS:
        name, rest = longer, rest[1:]
    return name, rest
