"""Quotas: limits on the combined resources of the namespaces that share one."""

import msgspec

from steppe.model.record import Record


class ComputeLimit(Record, frozen=True, kw_only=True):
    """Zero is no limit, and a negative number allows none."""

    cpu: int = 0
    cores: int = 0
    memory_mb: int = 0
    memory_max_mb: int = 0


class DeviceLimit(Record, frozen=True, kw_only=True):
    name: str = ""
    count: int = 0


class StorageLimit(Record, frozen=True, kw_only=True):
    variables_mb: int = 0
    host_volumes_mb: int = 0


class PoolLimit(ComputeLimit, frozen=True, kw_only=True):
    node_pool: str = ""


class RegionLimit(ComputeLimit, frozen=True, kw_only=True):
    devices: tuple[DeviceLimit, ...] = ()
    storage: StorageLimit = msgspec.field(default_factory=StorageLimit)
    node_pools: tuple[PoolLimit, ...] = ()


class QuotaLimit(Record, frozen=True, kw_only=True):
    region: str = ""
    region_limit: RegionLimit = msgspec.field(default_factory=RegionLimit)


class Quota(Record, frozen=True, kw_only=True):
    name: str = ""
    description: str = ""
    limits: tuple[QuotaLimit, ...] = ()
    region: str = ""  # the cluster's region, which selects the limit in force
    create_index: int = 0
    modify_index: int = 0

    @property
    def in_force(self) -> RegionLimit:
        own = (each.region_limit for each in self.limits if each.region == self.region)
        return next(own, RegionLimit())
