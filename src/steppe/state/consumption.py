"""Running totals of what each namespace uses of the resources that quotas limit."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from steppe.model.allocated import AllocatedResources
from steppe.model.allocation import Allocation
from steppe.model.cluster import Namespace
from steppe.model.device import DeviceModel
from steppe.model.variable import SealedVariable
from steppe.state.counts import add_count
from steppe.state.on_demand import OnDemandIndex
from steppe.state.table import Index, Table
from steppe.state.usage import holds_the_same


class QuotaCharge(NamedTuple):
    """What one or more allocations count against a quota."""

    cpu: int = 0
    cores: int = 0
    memory_mb: int = 0
    spare_memory_mb: int = 0  # what `memory_max` adds
    unbounded_tasks: int = 0  # those with `memory_max = -1`

    @classmethod
    def of(cls, held: AllocatedResources) -> "QuotaCharge":
        memories = [task.memory for task in held.tasks.values()]
        spare = sum(max(each.memory_max_mb - each.memory_mb, 0) for each in memories)
        unbounded = sum(each.memory_max_mb < 0 for each in memories)
        return cls(held.peak_cpu, len(held.cores), held.peak_memory_mb, spare, unbounded)

    @property
    def memory_max_mb(self) -> int:
        return self.memory_mb + self.spare_memory_mb

    def plus(self, other: "QuotaCharge", times: int = 1) -> "QuotaCharge":
        return QuotaCharge(*(a + times * b for a, b in zip(self, other, strict=True)))


def pool_of(allocation: Allocation) -> str:
    """The node pool that the allocation's job named when it was placed."""
    return allocation.metrics.node_pool if allocation.metrics else ""


class _Held:
    """What the live allocations of each namespace hold."""

    def __init__(self) -> None:
        # How many have each (pool, charge). They are summed only when read.
        self.charges: dict[str, dict[tuple[str, QuotaCharge], int]] = defaultdict(dict)
        self.devices: dict[str, dict[DeviceModel, int]] = defaultdict(dict)
        self._latest = AllocatedResources(), QuotaCharge()  # a cache: a group's copies share one

    def update(self, old: Allocation | None, new: Allocation | None) -> None:
        if old and new and holds_the_same(old, new):
            return
        if old and old.is_live:
            self._count(old, -1)
        if new and new.is_live:
            self._count(new, 1)

    def _count(self, allocation: Allocation, times: int) -> None:
        if (held := allocation.allocated_resources) is not self._latest[0]:
            self._latest = held, QuotaCharge.of(held)
        add_count(self.charges[allocation.namespace], (pool_of(allocation), self._latest[1]), times)
        for task in held.tasks.values():
            for each in task.devices:
                model = DeviceModel(vendor=each.vendor, type=each.type, name=each.name)
                add_count(self.devices[allocation.namespace], model, times * len(each.device_ids))


class QuotaConsumption:
    """An index of what the namespaces under each quota use."""

    def __init__(
        self,
        namespaces: Table[str, Namespace],
        allocations: Table[str, Allocation],
        variables: Table[tuple[str, str], SealedVariable],
    ) -> None:
        self.namespaces_of: Index[str, Namespace] = Index(
            namespaces, lambda each: each.quota or None
        )
        self._held: OnDemandIndex[None, Allocation, _Held] = OnDemandIndex(
            allocations, lambda _: None, lambda _: allocations, _Held
        )
        self._variable_bytes: Counter[str] = Counter()
        self._of_variables = variables.observe(self._count_variable, self._variable_bytes.clear)

    def charge(self, quota: str, pool: str | None = None) -> QuotaCharge:
        """The total of the live allocations under the quota, in one node pool or in all."""
        total = QuotaCharge()
        for namespace in self._names(quota):
            for (name, charge), times in self._held[None].charges[namespace].items():
                if pool in (None, name):
                    total = total.plus(charge, times)
        return total

    def devices(self, quota: str, name: str) -> int:
        """How many devices that go by this name the live allocations under the quota hold."""
        held = (self._held[None].devices[namespace] for namespace in self._names(quota))
        return sum(count for each in held for model, count in each.items() if model.is_named(name))

    def variable_bytes(self, quota: str) -> int:
        self._of_variables.catch_up()
        return sum(self._variable_bytes[namespace] for namespace in self._names(quota))

    def _names(self, quota: str) -> Iterable[str]:
        return (each.name for each in self.namespaces_of[quota])

    def _count_variable(
        self, key: tuple[str, str], old: SealedVariable | None, new: SealedVariable | None
    ) -> None:
        before, after = (len(each.ciphertext) if each else 0 for each in (old, new))
        self._variable_bytes[key[0]] += after - before
