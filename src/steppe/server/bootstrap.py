"""The records with which a new cluster starts."""

from steppe.model.cluster import (
    DEFAULT_NAMESPACE,
    Namespace,
    NodePool,
    SchedulerConfiguration,
)
from steppe.server import node_pools
from steppe.state.transaction import Transaction


def create_defaults(tx: Transaction, settings: SchedulerConfiguration) -> None:
    """Store the default namespace, node pools and scheduler settings, if the cluster is new."""
    state = tx.state
    if DEFAULT_NAMESPACE in state.namespaces:
        return
    tx.put(
        state.namespaces, Namespace(name=DEFAULT_NAMESPACE, description="Default shared namespace")
    )
    for name, description in node_pools.BUILT_IN.items():
        tx.put(state.node_pools, NodePool(name=name, description=description))
    tx.put(state.settings, settings)
