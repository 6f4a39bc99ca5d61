"""The queue of nodes' allocation reports. Reports from many nodes share one transaction.

They are stored job by job, so that a job's summary and deployment are updated once for many
reports.
"""

import asyncio
import logging
from functools import partial
from itertools import islice
from typing import NamedTuple, NoReturn, Protocol

from steppe.base.loops import report_fault, retry_forever
from steppe.model.errors import Unavailable
from steppe.model.job import JobKey
from steppe.protocol.session import AllocReport
from steppe.server.fleet import allocations
from steppe.state.store import Store
from steppe.state.transaction import Transaction

log = logging.getLogger(__name__)

_AT_ONCE = 250
_RETRY_SECONDS = 2


class Reporter(Protocol):
    """The session that a report came from."""

    node_id: str

    def may_report(self) -> bool: ...

    def end(self) -> None: ...


class _QueuedReport(NamedTuple):
    reporter: Reporter
    report: AllocReport


class ReportQueue:
    """Holds only the newest report of each known allocation, so its size is bounded."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: dict[JobKey, dict[str, _QueuedReport]] = {}
        self._filled = asyncio.Event()

    def put(self, reporter: Reporter, report: AllocReport) -> None:
        allocation = self._store.state.allocations.get(report.id)
        if not allocation or allocation.node_id != reporter.node_id:
            return
        of_job = self._waiting.setdefault(allocation.job_key, {})
        earlier = of_job.get(report.id)
        if not earlier or report.sequence >= earlier.report.sequence:
            of_job[report.id] = _QueuedReport(reporter, report)
        self._filled.set()

    async def run(self) -> None:
        try:
            await retry_forever("node reports", self._keep_storing)
        finally:
            self._waiting.clear()

    async def _keep_storing(self) -> NoReturn:
        while True:
            await self._filled.wait()
            await self._store_some()
            if not self._waiting:
                self._filled.clear()

    async def _store_some(self) -> None:
        taken = self._take()
        try:
            await self._store.transact(partial(_record, taken))
        except Unavailable as error:
            log.warning("nodes' reports must wait: %s", error)
            for each in taken:
                self.put(*each)
            await asyncio.sleep(_RETRY_SECONDS)
        except Exception as error:
            report_fault("node reports", error)
            # Make the nodes rejoin. Each then repeats its reports, in a transaction of its own.
            for each in taken:
                each.reporter.end()

    def _take(self) -> list[_QueuedReport]:
        taken: list[_QueuedReport] = []
        while self._waiting and len(taken) < _AT_ONCE:
            of_job = self._waiting.pop(key := next(iter(self._waiting)))
            taken += map(of_job.pop, list(islice(of_job, _AT_ONCE - len(taken))))
            if of_job:
                self._waiting[key] = of_job  # last in line, so that a large job holds up no other
        return taken


def _record(taken: list[_QueuedReport], tx: Transaction) -> None:
    valid = [(who.node_id, report) for who, report in taken if who.may_report()]
    allocations.take_reports_of_many(tx, valid)
