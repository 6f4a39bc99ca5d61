"""The steps that prepare every task."""

from msgspec.structs import replace

from steppe.client.decisions import environment, lifecycle
from steppe.client.runners.ledger import Ledger
from steppe.client.steps.site import Site
from steppe.client.steps.step import GroupStep, Scope, TaskStep
from steppe.drivers.driver import LaunchSpec


class AllocationDirectory(GroupStep):
    scope = Scope.ALLOCATION

    async def prepare(self, ledger: Ledger) -> None:
        directories = ledger.node.machine.directories
        if not directories.exists(ledger.id):
            start_over_if_emptied(ledger)
            await ledger.node.store.durable()  # once it is back, nothing shows that it was gone
        directories.create(ledger.id)

    async def teardown(self, ledger: Ledger) -> None:
        await ledger.node.machine.directories.remove(ledger.id)


def start_over_if_emptied(ledger: Ledger) -> None:
    """What the prestart tasks left is gone with the directory, so they must run again."""
    progress = ledger.progress
    if progress.ending or not progress.directory_used:
        return
    if not ledger.node.machine.directories.exists(ledger.id):
        reason = "The allocation's directory is gone"
        restarted = lifecycle.restart_all(progress, reason, ledger.now())
        ledger.record(replace(restarted, directory_used=False))


class TaskDirectory(TaskStep):
    """Only `secrets` needs a teardown: the rest goes with the allocation's directory."""

    scope = Scope.BOOT

    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        directories = site.ledger.node.machine.directories
        directories.create_task(spec.alloc_id, site.name, site.task.resources.secrets_mb)

    async def teardown(self, site: Site) -> None:
        ledger, tasks = site.ledger, list(site.ledger.progress.tasks)
        if site.name == tasks[0]:  # for the whole group
            ledger.node.machine.directories.drop_secrets(ledger.id, tasks)


class Environment(TaskStep):
    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        outer = spec.host_env | site.ledger.node.variables() | spec.env
        seen = site.driver.seen_by_task(spec.directories)
        orders, loopback = site.ledger.orders, site.ledger.progress.loopback
        env = environment.task_environment(orders, site.task, seen, outer, loopback)
        return replace(spec, env=spec.env | env)


class DispatchPayload(TaskStep):
    scope = Scope.ALLOCATION

    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        wanted, payload = site.task.dispatch_payload, site.ledger.orders.job.payload
        if not wanted or not payload:
            return
        if site.record.state.started_at and (spec.directories.local / wanted.file).exists():
            return  # it is the task's own by now
        path = f"{site.name}/local/{wanted.file}"
        site.ledger.node.machine.directories.write(spec.alloc_id, path, payload, task=site.name)


class DriverConfig(TaskStep):
    """Last, so that the config can refer to all that the other steps have added."""

    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        variables = spec.host_env | site.ledger.node.variables() | spec.env
        return replace(
            spec,
            config=environment.interpolate_config(spec.config, variables),
            user=environment.interpolate(spec.user, variables),
        )
