"""Storing the scheduler's cluster-wide settings."""

from msgspec.structs import replace

from steppe.model.cluster import (
    SchedulerConfiguration,
)
from steppe.state.transaction import Transaction


def put(tx: Transaction, settings: SchedulerConfiguration, cas: int | None = None) -> bool:
    """Store them, unless `cas` is given and is not their modify index. True if stored."""
    if cas not in (None, tx.state.scheduler_configuration.modify_index):
        return False
    tx.put(tx.state.settings, replace(settings, create_index=0))
    return True
