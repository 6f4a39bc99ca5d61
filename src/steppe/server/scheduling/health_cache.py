"""Keeps each job's health from when it is asked for until something that bears on it changes."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from steppe.model.job import Job, JobKey
from steppe.model.time import MINUTE, Instant
from steppe.server.scheduling.health import JobHealth, assess
from steppe.server.scheduling.symptoms import Now
from steppe.state.steps import Steps
from steppe.state.store import Store
from steppe.state.table import Table
from steppe.state.transaction import Commit

_KEPT_UNASKED = 15 * MINUTE  # longer than any blocking query waits

_job_key: Callable[[Any], JobKey] = attrgetter("namespace", "job_id")


class _Entry(NamedTuple):
    health: JobHealth | None = None  # None while it is being derived
    lapses_at: Instant | None = None


class HealthCache:
    """A commit only drops entries. While nobody asks there are none, and it does nothing."""

    def __init__(self, store: Store) -> None:
        self._store, state = store, store.state
        self._entries: dict[JobKey, _Entry] = {}
        self._asked_at: Instant = 0
        self.tables_by_job: tuple[Table[Any, Any], ...] = (
            state.allocations, state.deployments, state.evaluations, state.registrations,
            state.runs, state.summaries, state.workflows,
        )  # fmt: skip
        self.tables: tuple[Table[Any, Any], ...] = (state.jobs, *self.tables_by_job)
        store.subscribe(self._invalidate, *self.tables, resync=self._entries.clear)

    def cached(self, key: JobKey, now: Instant) -> JobHealth | None:
        self._asked_at = now
        health, lapses_at = self._entries.get(key) or (None, None)
        return health if lapses_at is None or now < lapses_at else None

    def derive(self, job: Job) -> Steps[JobHealth]:
        now = Now(self._store.clock())
        self._entries[job.key] = unfinished = _Entry()
        health = yield from assess(self._store.state, job, now)
        # A commit between two steps has dropped the entry, and may have made this result stale.
        if self._entries.get(job.key) is unfinished:
            self._entries[job.key] = _Entry(health, now.next_change)
        return health

    def next_lapse(self, key: JobKey | None = None) -> Instant | None:
        """When time alone may next change the health of this job, or else of any."""
        entries = self._entries.values() if key is None else [self._entries.get(key) or _Entry()]
        return min((each.lapses_at for each in entries if each.lapses_at), default=None)

    def _invalidate(self, commit: Commit) -> None:
        if not self._entries:
            return
        if commit.is_restore or self._store.clock() - self._asked_at > _KEPT_UNASKED:
            self._entries.clear()
            return
        state = self._store.state
        keys = {
            _job_key(each.new or each.old)
            for table in self.tables_by_job
            for each in commit.by_table.get(table, ())
        }
        for old, new in commit.of(state.jobs):
            job = new or old
            assert job
            keys |= {job.key, (job.namespace, job.parent_id)}
            if job.is_template and not (old and new):  # its runs lose or regain their parent
                keys.update(each.key for each in state.children_of_job[job.key])
        for key in keys:
            self._entries.pop(key, None)
            if (job := state.jobs.get(key)) and job.parent_id:
                self._entries.pop((job.namespace, job.parent_id), None)
