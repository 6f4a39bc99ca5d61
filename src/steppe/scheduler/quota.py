"""Checks a plan's placements against the namespace's quota."""

from collections import Counter
from collections.abc import Iterable, Iterator

from steppe.model.allocation import Allocation
from steppe.model.quota import ComputeLimit
from steppe.scheduler.plan import Plan
from steppe.state.consumption import QuotaCharge, pool_of
from steppe.state.tables import State


class QuotaBudget:
    """A quota's limits and usage while a plan is built. Without a quota, it does no work."""

    def __init__(self, state: State, namespace: str) -> None:
        self.quota = ""
        self._limits: dict[str | None, ComputeLimit] = {}  # by node pool; None is for all
        self._namespaces: set[str] = set()
        self._device_limits: dict[str, int] = {}
        if quota := state.quota_of(namespace):
            self.quota, limit = quota.name, quota.in_force
            self._limits = {None: limit, **{each.node_pool: each for each in limit.node_pools}}
            self._device_limits = {each.name: each.count for each in limit.devices if each.count}
            self._namespaces = {each.name for each in state.consumption.namespaces_of[self.quota]}
        self._used = {pool: state.consumption.charge(self.quota, pool) for pool in self._limits}
        self._used_devices = {
            name: state.consumption.devices(self.quota, name) for name in self._device_limits
        }

    def add_usage(self, allocation: Allocation, times: int = 1) -> None:
        """Count the allocation against the quota. With `times=-1`, release it."""
        for pool, used in self._used.items():
            self._used[pool] = used.plus(self._total([allocation], pool), times)
        for name, count in self._devices([allocation]).items():
            self._used_devices[name] += times * count

    def violations(self, placed: Iterable[Allocation], freed: Iterable[Allocation]) -> list[str]:
        """The limits that placing some allocations and freeing others would exceed.

        Only a resource whose use grows is checked, so a job at or over its limit can be updated.
        """
        placed, freed = list(placed), list(freed)
        return [*self._devices_exceeded(self._devices(placed) - self._devices(freed))] + [
            violation
            for pool in self._limits
            for violation in self._exceeded(
                pool, self._total(placed, pool).plus(self._total(freed, pool), -1)
            )
        ]

    def forecast_violations(
        self, charge: QuotaCharge, node_pool: str, freed: Iterable[Allocation]
    ) -> list[str]:
        """Like `violations`, for an allocation that has not found a node."""
        freed = list(freed)
        return [
            violation
            for pool in self._limits
            if pool in (None, node_pool)
            for violation in self._exceeded(pool, charge.plus(self._total(freed, pool), -1))
        ]

    def _total(self, allocations: Iterable[Allocation], pool: str | None) -> QuotaCharge:
        total = QuotaCharge()
        for each in allocations:
            if each.namespace in self._namespaces and pool in (None, pool_of(each)):
                total = total.plus(QuotaCharge.of(each.allocated_resources))
        return total

    def _devices(self, allocations: Iterable[Allocation]) -> Counter[str]:
        """How many devices they hold, under each limit's name."""
        return Counter(
            name
            for each in (allocations if self._device_limits else ())
            if each.namespace in self._namespaces
            for task in each.allocated_resources.tasks.values()
            for held in task.devices
            for name in filter(held.is_named, self._device_limits)
            for _ in held.device_ids
        )

    def _devices_exceeded(self, growth: Counter[str]) -> Iterator[str]:
        for name, count in growth.items():
            if (needed := self._used_devices[name] + count) > (most := self._device_limits[name]):
                yield f"device {name} exhausted ({needed} needed > {max(most, 0)} limit)"

    def _exceeded(self, pool: str | None, growth: QuotaCharge) -> Iterator[str]:
        limit, needed = self._limits[pool], self._used[pool].plus(growth)
        where = "" if pool is None else f" in node pool {pool}"
        # A negative `memory_max` limit forbids only the part above `memory`.
        ceiling = "memory_max_mb" if limit.memory_max_mb > 0 else "spare_memory_mb"
        for name, most, field in (
            ("cpu", limit.cpu, "cpu"),
            ("cores", limit.cores, "cores"),
            ("memory", limit.memory_mb, "memory_mb"),
            ("memory_max", limit.memory_max_mb, ceiling),
        ):
            if most and getattr(growth, field) > 0 and (amount := getattr(needed, field)) > most:
                yield f"{name} exhausted{where} ({amount} needed > {max(most, 0)} limit)"
        if limit.memory_max_mb and growth.unbounded_tasks > 0:
            yield f"memory_max exhausted{where} (a task asks for no limit)"


def within_quota(state: State, namespace: str, plan: Plan) -> bool:
    """Whether the plan still fits the quota, which other jobs may have used since it was made."""
    if not state.quota_of(namespace):
        return True
    stored = (state.allocations.get(each.id) for each in plan.changed if not each.is_live)
    freed = (each for each in stored if each and each.is_live)
    return not QuotaBudget(state, namespace).violations(
        (e for e in plan.placed if e.is_live), freed
    )
