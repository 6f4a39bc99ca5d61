"""Evaluates each group's policy at its interval, and records what it decides."""

import asyncio
from functools import partial
from typing import NoReturn

from steppe.base.loops import retry_forever
from steppe.base.waiting import Changes
from steppe.model.errors import Invalid
from steppe.model.job import Job, JobKey, TaskGroup
from steppe.model.job_status import ScalingEvent
from steppe.model.time import SECOND, Instant
from steppe.protocol.calls import NodeCaller
from steppe.server.autoscaler_settings import AutoscalerSettings
from steppe.server.autoscaling.admission import POLICY_ID
from steppe.server.autoscaling.decisions import Decision, decide
from steppe.server.autoscaling.policies import Policy, has_policy, read_policy
from steppe.server.autoscaling.sources import Sources
from steppe.server.workloads import scaling
from steppe.state.store import Store
from steppe.state.tables import State
from steppe.state.transaction import Commit, Transaction


class Autoscaler:
    """Keeps one task for each version of a job with policies. A new version starts afresh."""

    def __init__(self, store: Store, nodes: NodeCaller, settings: AutoscalerSettings) -> None:
        self._store, self._state, self._nodes, self._settings = store, store.state, nodes, settings
        self._changed: set[JobKey] = set()
        self._changes = Changes()
        store.subscribe(self._on_commit, store.state.jobs)

    async def run(self) -> NoReturn:
        running: dict[JobKey, tuple[int, list[asyncio.Task[None]]]] = {}
        self._changed = {each.key for each in self._state.jobs_of_type["service"]}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._changes.until(lambda: self._changed)
                job = self._state.jobs.get(key := self._changed.pop())
                if job and key in running and running[key][0] == job.job_modify_index:
                    continue
                for task in running.pop(key, (0, []))[1]:
                    task.cancel()
                if job and not job.stop and (groups := list(filter(has_policy, job.task_groups))):
                    loops = (partial(self._follow, job, each) for each in groups)
                    begun = [tasks.create_task(retry_forever("autoscaler", it)) for it in loops]
                    running[key] = job.job_modify_index, begun

    def _on_commit(self, commit: Commit) -> None:
        jobs = (new or old for old, new in commit.of(self._state.jobs))
        self._changed.update(each.key for each in jobs if each and each.type == "service")
        self._changes.announce()

    async def _follow(self, job: Job, group: TaskGroup) -> None:
        try:
            policy = read_policy(job, group, self._settings)
        except Invalid as error:  # it was stored while the autoscaler was off
            await self._store.transact(partial(_report, job, group, str(error)))
            return
        sources = Sources(self._store, self._nodes, self._settings, job.namespace)
        while True:
            await asyncio.sleep(policy.interval / SECOND)
            reading = (sources.read(*each) for each in enumerate(policy.checks))
            readings = await asyncio.gather(*reading)
            pairs = zip(policy.checks, readings, strict=True)
            if errors := [f'check "{check.name}": {it.error}' for check, it in pairs if it.error]:
                await self._store.transact(partial(_report, job, group, "; ".join(errors)))
            if (decision := decide(policy, group.count, readings)).copies != group.count:
                await self._store.transact(partial(_scale, job, group, policy, decision))


def _scale(job: Job, group: TaskGroup, policy: Policy, decision: Decision, tx: Transaction) -> None:
    """Unless the job has changed, is being deployed, or was scaled too lately."""
    is_up = decision.copies > group.count
    cooldown = policy.cooldown_on_scale_up if is_up else policy.cooldown
    if tx.state.active_deployment(job.key):
        return
    if _is_current(tx.state, job) and tx.now >= _last_scaled(tx.state, job, group) + cooldown:
        message = f"scaling {'up' if is_up else 'down'} because {decision.reason}"
        scaling.scale(tx, job.key, group.name, decision.copies, message=message, meta=_meta(group))


def _report(job: Job, group: TaskGroup, problem: str, tx: Transaction) -> None:
    """Once for as long as it stays the same, since a group keeps only a few events."""
    latest = _events(tx.state, job, group)[:1]
    if _is_current(tx.state, job) and all(each.message != problem for each in latest):
        scaling.scale(tx, job.key, group.name, None, message=problem, error=True, meta=_meta(group))


def _is_current(state: State, job: Job) -> bool:
    stored = state.jobs.get(job.key)
    return stored is not None and stored.job_modify_index == job.job_modify_index


def _events(state: State, job: Job, group: TaskGroup) -> tuple[ScalingEvent, ...]:
    history = state.scaling.get(job.key)
    return history.events.get(group.name, ()) if history else ()


def _last_scaled(state: State, job: Job, group: TaskGroup) -> Instant:
    """By anyone. It is read from the events, so a cooldown outlasts a change of leader."""
    return next((each.time for each in _events(state, job, group) if each.count is not None), 0)


def _meta(group: TaskGroup) -> dict[str, object]:
    return {POLICY_ID: group.scaling.id if group.scaling else ""}
