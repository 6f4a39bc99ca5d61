"""What a node does for each call: see `steppe.protocol.calls`."""

import asyncio
import contextlib

from steppe.client.decisions import lifecycle
from steppe.client.host.stats import measure_host
from steppe.client.host.usage import measure_tasks
from steppe.client.mesh.status import proxy_statuses
from steppe.client.node import Node
from steppe.client.runners.alloc_runner import AllocRunner
from steppe.client.runners.allocations import Allocations
from steppe.client.runners.garbage import Collector
from steppe.client.steps.disk import answer_export
from steppe.client.steps.services import check_results
from steppe.client.steps.site import Site
from steppe.client.storage.confinement import Tree
from steppe.client.storage.files import answer_files
from steppe.client.storage.logs import answer_logs
from steppe.model.errors import Conflict, Invalid, NotFound, Unavailable
from steppe.protocol import calls
from steppe.protocol.calls import Answering, Call


class Answers:
    def __init__(self, node: Node, allocations: Allocations, collector: Collector) -> None:
        self._node, self._allocations, self._collector = node, allocations, collector

    async def answer(self, call: Call, channel: Answering) -> None:
        """Raises a refusal, or ChannelClosed if the caller hangs up."""
        match call:
            case calls.ListFiles() | calls.StatFile() | calls.ReadFile():
                await answer_files(self._tree(call.alloc_id), call, channel)
            case calls.ReadLogs():
                _site(self._runner(call.alloc_id), call.task)  # refuses an unknown task
                await answer_logs(self._tree(call.alloc_id), call, channel)
            case calls.Exec():
                runner = self._runner(call.alloc_id)
                (site,) = _running(runner, _site(runner, call.task).name)
                await site.driver.exec(runner.preparation.describe(site), call, channel)
            case calls.MeasureAllocation():
                runner = self._runner(call.alloc_id)
                sites = [_site(runner, call.task)] if call.task else list(runner.sites.values())
                usage = await measure_tasks(self._node, sites)
                await channel.send(calls.AllocationMeasured(usage=usage))
            case calls.MeasureHost():
                stats = await asyncio.to_thread(measure_host, self._node.config.allocations_dir)
                await channel.send(calls.HostMeasured(stats=stats))
            case calls.UpdateMeta():
                meta = await self._node.update_meta(call.changes)
                await channel.send(calls.MetaUpdated(meta=meta))
            case calls.ReadChecks():
                results = check_results(self._runner(call.alloc_id).ledger)
                await channel.send(calls.ChecksRead(results=results))
            case calls.ReadProxies():
                runners = filter(None, map(self._allocations.get, call.alloc_ids))
                found = await proxy_statuses(runner.ledger for runner in runners)
                await channel.send(calls.ProxiesRead(proxies=found))
            case calls.ExportDisk():
                await answer_export(self._runner(call.alloc_id).ledger, channel)
            case _:
                await self._carry_out(call)
                await channel.send(calls.Done())

    async def _carry_out(
        self, call: calls.SignalTasks | calls.RestartTasks | calls.CollectGarbage
    ) -> None:
        match call:
            case calls.SignalTasks():
                for site in _running(self._runner(call.alloc_id), call.task):
                    # With no task named, one that has just exited is simply not among them.
                    with contextlib.nullcontext() if call.task else contextlib.suppress(Conflict):
                        await site.signal(call.signal)
            case calls.RestartTasks():
                await self._restart(call)
            case calls.CollectGarbage(alloc_id=""):
                await self._collector.collect_all()
            case calls.CollectGarbage():
                await self._collector.collect(self._runner(call.alloc_id))

    async def _restart(self, call: calls.RestartTasks) -> None:
        runner, store = self._runner(call.alloc_id), self._node.store
        ledger = runner.ledger
        if call.all_tasks and call.task:
            raise Invalid("name one task or ask for all tasks, not both")
        if ledger.progress.ending:
            raise Conflict(f"allocation {ledger.id} is stopping or has stopped")
        if store.failure:
            raise Unavailable(str(store.failure))
        if call.all_tasks:
            reason = "User requested all tasks to restart"
            ledger.record(lifecycle.restart_all(ledger.progress, reason, ledger.now()))
        else:
            for site in _running(runner, call.task):
                site.restart(
                    f"User requested {'task' if call.task else 'running tasks'} to restart"
                )
        await store.attempted()
        if store.failure:
            raise Unavailable(f"the restart has to wait: {store.failure}")

    def _runner(self, alloc_id: str) -> AllocRunner:
        if runner := self._allocations.get(alloc_id):
            return runner
        raise NotFound(
            f'Unknown allocation "{alloc_id}" on node {self._node.config.name}: '
            "it has not arrived yet, or has been garbage collected"
        )

    def _tree(self, alloc_id: str) -> Tree:
        if self._runner(alloc_id).ledger.progress.collected:
            raise NotFound(f"the files of allocation {alloc_id} have been garbage collected")
        return self._node.machine.directories.tree(alloc_id)


def _site(runner: AllocRunner, task: str) -> Site:
    if site := runner.sites.get(task):
        return site
    raise Invalid(f'unknown task name "{task}": the allocation has {", ".join(runner.sites)}')


def _running(runner: AllocRunner, task: str) -> list[Site]:
    """The named task, or every running one."""
    sites = [_site(runner, task)] if task else runner.sites.values()
    if running := [site for site in sites if site.record.stage == "running"]:
        return running
    raise Conflict(f'task "{task}" is not running' if task else "no task is running")
