"""What batch work adds to a node."""

import asyncio

from msgspec.structs import replace

from steppe.client.context.alloc import AllocContext, Allocs
from steppe.client.context.hooks import Hooks
from steppe.client.context.integration import Integration
from steppe.client.integrations.batch.hooks import InputsAndOutputs, KeepLogs, PeakMemory
from steppe.client.node.node import LocalNode
from steppe.model.errors import Unavailable
from steppe.model.time import SECOND
from steppe.protocol.calls import Answering, Done, DropLogs

_OF_BATCH_WORK = Hooks([KeepLogs()], [InputsAndOutputs(), PeakMemory()])
_OF_SERVICES = Hooks(task=[InputsAndOutputs()])


class BatchIntegration(Integration):
    def __init__(self, node: LocalNode, allocs: Allocs) -> None:
        super().__init__(node, allocs)
        self.calls = {DropLogs: self._drop_logs}

    def hooks_for(self, alloc: AllocContext) -> Hooks:
        return _OF_BATCH_WORK if alloc.desired.job.is_batch else _OF_SERVICES

    async def run(self) -> None:
        while archive := self.node.host.log_archive:
            await archive.trim()
            await asyncio.sleep(self.node.config.gc_interval / SECOND)

    async def _drop_logs(self, call: DropLogs, channel: Answering) -> None:
        for alloc in filter(None, map(self.allocs.by_id.get, call.alloc_ids)):
            alloc.record(replace(alloc.state, logs_purged=True))
        if archive := self.node.host.log_archive:
            await archive.drop(call.alloc_ids)
        await self.node.store.attempted()
        if self.node.store.failure:
            raise Unavailable(str(self.node.store.failure))
        await channel.send(Done())
