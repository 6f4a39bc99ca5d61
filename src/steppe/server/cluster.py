"""Namespaces, node pools and the scheduler's settings."""

import re

from msgspec.structs import replace

from steppe.model.cluster import (
    ALL_POOL,
    DEFAULT_NAMESPACE,
    DEFAULT_POOL,
    Namespace,
    NodePool,
    SchedulerConfiguration,
)
from steppe.model.errors import Conflict, Invalid, NotFound
from steppe.server import quotas
from steppe.server.mesh import intentions
from steppe.server.workloads import jobs
from steppe.state.tables import State
from steppe.state.transaction import Transaction

_LONGEST_DESCRIPTION = 256
_NAMESPACE_NAME = re.compile(r"[a-zA-Z0-9-]{1,128}")
_POOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_BUILT_IN_POOLS = {
    ALL_POOL: "Every node in the cluster.",
    DEFAULT_POOL: "Nodes that name no other pool.",
}


def bootstrap(tx: Transaction, settings: SchedulerConfiguration) -> None:
    """Give a new cluster what every cluster has."""
    state = tx.state
    if DEFAULT_NAMESPACE in state.namespaces:
        return
    tx.put(
        state.namespaces, Namespace(name=DEFAULT_NAMESPACE, description="Default shared namespace")
    )
    for name, description in _BUILT_IN_POOLS.items():
        tx.put(state.node_pools, NodePool(name=name, description=description))
    tx.put(state.settings, settings)


def put_namespace(tx: Transaction, namespace: Namespace) -> Namespace:
    if not _NAMESPACE_NAME.fullmatch(namespace.name):
        raise Invalid(
            f'invalid namespace name "{namespace.name}": use 1 to 128 letters, digits and dashes'
        )
    _check_description(namespace.description)
    quotas.check_exists(tx.state, namespace.quota)
    return tx.put(tx.state.namespaces, replace(namespace, create_index=0))


def delete_namespace(tx: Transaction, name: str) -> None:
    state = tx.state
    if name not in state.namespaces:
        raise NotFound("namespace not found")
    if name == DEFAULT_NAMESPACE:
        raise Invalid("the default namespace cannot be deleted")
    inside = [job for job in state.jobs if job.namespace == name]
    if active := next((job for job in inside if job.status != "dead"), None):
        raise Conflict(f'namespace "{name}" still has job "{active.id}": stop it first')
    if variable := next((each for each in state.variables if each.namespace == name), None):
        raise Conflict(f'namespace "{name}" still has variable "{variable.path}": purge it first')
    for job in inside:
        jobs.forget(tx, job.key)
    intentions.forget_namespace(tx, name)
    tx.delete(state.namespaces, name)


def find_node_pool(state: State, name: str) -> NodePool:
    if pool := state.node_pools.get(name):
        return pool
    raise NotFound("node pool not found")


def put_node_pool(tx: Transaction, pool: NodePool) -> NodePool:
    if not _POOL_NAME.fullmatch(pool.name):
        raise Invalid(
            f'invalid node pool name "{pool.name}": '
            "use 1 to 128 letters, digits, dashes and underscores"
        )
    _check_not_built_in(pool.name)
    _check_description(pool.description)
    return tx.put(tx.state.node_pools, replace(pool, create_index=0))


def delete_node_pool(tx: Transaction, name: str) -> None:
    state = tx.state
    _check_not_built_in(find_node_pool(state, name).name)
    if node := next((node for node in state.nodes if node.node_pool == name), None):
        raise Conflict(f'node pool "{name}" still has node "{node.name}"')
    if job := next((j for j in state.jobs if j.node_pool == name and j.status != "dead"), None):
        raise Conflict(f'node pool "{name}" still has job "{job.id}"')
    tx.delete(state.node_pools, name)


def put_scheduler_configuration(
    tx: Transaction, settings: SchedulerConfiguration, cas: int | None = None
) -> bool:
    """False if `cas` is not the stored settings' modify index."""
    if cas not in (None, tx.state.scheduler_configuration.modify_index):
        return False
    tx.put(tx.state.settings, replace(settings, create_index=0))
    return True


def _check_not_built_in(pool: str) -> None:
    if pool in _BUILT_IN_POOLS:
        raise Invalid(f'node pool "{pool}" is built in, and cannot be changed or deleted')


def _check_description(description: str) -> None:
    if len(description) > _LONGEST_DESCRIPTION:
        raise Invalid(f"the description is longer than {_LONGEST_DESCRIPTION} characters")
