"""Decides which of a job's groups their dependencies let start, and which are skipped.

A gate holds back a first start or a new version. It stops nothing, and holds back no replacement.
"""

from collections.abc import Sequence
from functools import cached_property
from graphlib import TopologicalSorter

from msgspec.structs import replace

from steppe.jobspec.changes import needs_replacement
from steppe.jobspec.rules.dependencies import check_target
from steppe.model.allocation import Allocation
from steppe.model.job import Dependency, Job, TaskGroup
from steppe.model.run import StepResult
from steppe.model.workflow import MAX_INPUT_BYTES, Gate, Workflow
from steppe.scheduler.standing import has_ended_for_now, is_healthy
from steppe.state import outcomes
from steppe.state.tables import State

_OPEN = Gate(status="open")
_ENDINGS = {"failed": "failed", "stopped": "was stopped", "skipped": "was skipped"}


def decide_gates(state: State, job: Job) -> dict[str, Gate]:
    """A gate for each group that has dependencies."""
    if job.stop or job.is_template or not job.dependencies:
        return {}
    return _GateDecider(state, job).decide()


def workflow_record(job: Job, gates: dict[str, Gate]) -> Workflow | None:
    """What is stored of the gates."""
    if not gates:
        return None
    waiting = {name for name, gate in gates.items() if gate.status == "waiting"}
    awaited = (
        each.job or job.id
        for group in job.task_groups
        if group.name in waiting
        for each in (*job.depends_on, *group.depends_on)
    )
    return Workflow(
        namespace=job.namespace,
        job_id=job.id,
        job_modify_index=job.job_modify_index,
        gates={name: gate for name, gate in gates.items() if name not in waiting},
        waits_for=tuple(dict.fromkeys(awaited)),
    )


def is_stored(state: State, workflow: Workflow) -> bool:
    stored = state.workflows.get(workflow.job_key)
    return stored is not None and replace(stored, create_index=0, modify_index=0) == workflow


def is_automatic_revert(state: State, job: Job) -> bool:
    """Whether the job's version was stored by the transaction that failed a deployment."""
    return any(
        each.status == "failed" and each.modify_index == job.job_modify_index
        for each in state.deployments_of_job[job.key]
    )


class _GateDecider:
    """Decides one job's gates, each after those of the groups that it depends on."""

    def __init__(self, state: State, job: Job) -> None:
        self._state, self._job = state, job
        self._gates: dict[str, Gate] = {}
        self._met: dict[Dependency, Gate] = {}
        self._attempts: dict[str, dict[str, list[Allocation]]] = {}  # by job and group

    def decide(self) -> dict[str, Gate]:
        job, stored = self._job, self._state.workflow_of(self._job)
        groups = {group.name: group for group in job.task_groups}
        for name in TopologicalSorter(job.predecessors()).static_order():
            if stored and (gate := stored.gates.get(name)) and gate.status == "open":
                self._gates[name] = gate
            elif dependencies := (*job.depends_on, *groups[name].depends_on):
                self._gates[name] = self._in_service(groups[name]) or self._gate(dependencies)
        return self._gates

    @cached_property
    def _copies(self) -> dict[str, list[Allocation]]:
        found: dict[str, list[Allocation]] = {}
        for each in self._state.allocations_of_job[self._job.key]:
            if each.job_create_index == self._job.create_index:
                found.setdefault(each.task_group, []).append(each)
        return found

    def _in_service(self, group: TaskGroup) -> Gate | None:
        """An open gate for a group that has started, and that this version does not start anew."""
        state, job = self._state, self._job
        copies = self._copies.get(group.name, ())
        samples = {each.job_modify_index: each for each in copies if each.is_wanted}
        for version, each in samples.items():
            if version == job.job_modify_index or (
                not job.is_batch and not needs_replacement(state.job_of(each), job, group.name)
            ):
                return Gate(status="open", inputs=each.inputs or {})
        if copies and is_automatic_revert(state, job):
            newest = max(copies, key=lambda each: each.create_index)
            return Gate(status="open", inputs=newest.inputs or {})
        return None

    def _gate(self, dependencies: Sequence[Dependency]) -> Gate:
        for each in dependencies:
            self._met[each] = self._met.get(each) or self._check(each)
        gate = _all_of([self._met[each] for each in dependencies])
        if gate.status == "skipped" and not self._job.is_batch:  # a service waits for a rerun
            return Gate(status="waiting", reason=gate.reason)
        return gate

    def _check(self, dependency: Dependency) -> Gate:
        state, is_own = self._state, not dependency.job
        key = self._job.namespace, dependency.job
        target = self._job if is_own else state.jobs.get(key)
        if target and (problem := next(check_target(dependency, target), None)):
            return _waiting(problem)
        if target and (is_own or not has_ended_for_now(state, target)):
            if target.is_template or target.stop:
                return _waiting(
                    f'job "{target.id}" {"is stopped" if target.stop else "is running"}'
                )
            groups = (each for each in target.task_groups if dependency.group in ("", each.name))
            return _all_of([self._of_group(dependency, target, each) for each in groups])
        if not (run := state.latest_run(key)):
            problem = "has not run yet" if target else "does not exist yet"
            return _waiting(f'job "{dependency.job}" {problem}')
        if dependency.group and dependency.group not in run.steps:
            return _waiting(f'job "{run.job_id}" had no group "{dependency.group}"')
        return _all_of(
            [
                _after(dependency, f'group "{name}" of job "{run.job_id}"', step)
                for name, step in run.steps.items()
                if dependency.group in ("", name)
            ]
        )

    def _of_group(self, dependency: Dependency, target: Job, group: TaskGroup) -> Gate:
        is_own = target is self._job
        name = f'group "{group.name}"' + ("" if is_own else f' of job "{target.id}"')
        condition = dependency.condition or ("complete" if target.is_batch else "healthy")
        if target.is_batch and (result := self._result(target, group)):
            return _after(dependency, name, result)
        if condition != "healthy":
            return _waiting(f"{name} is not {condition} yet")
        has_health = is_healthy(self._state, target, group, only_current=is_own)
        return _OPEN if has_health else _waiting(f"{name} is not healthy yet")

    def _result(self, target: Job, group: TaskGroup) -> StepResult | None:
        state = self._state
        if state.classified_allocs[target.key].has_steady(group.name, target.job_modify_index):
            return None  # some of it runs, so spare a look at every copy
        stored = state.workflow_of(target)
        gates = self._gates if target is self._job else stored.gates if stored else {}
        if (gate := gates.get(group.name)) and gate.status == "skipped":
            return StepResult(outcome="skipped", reason=gate.reason)
        if (target.depends_on or group.depends_on) and not (gate and gate.status == "open"):
            return None
        if target.id not in self._attempts:
            self._attempts[target.id] = outcomes.attempts_by_group(state, target)
        attempts = self._attempts[target.id][group.name]
        is_final = target.status == "dead" and target is not self._job
        return outcomes.step_result(state, target, group, attempts, is_final=is_final)


def _waiting(reason: str) -> Gate:
    return Gate(status="waiting", reason=reason)


def _after(dependency: Dependency, name: str, step: StepResult) -> Gate:
    """What follows from a step that has ended. A skip passes on its first cause."""
    if step.outcome != "succeeded" and dependency.condition != "finished":
        return Gate(status="skipped", reason=step.reason or f"{name} {_ENDINGS[step.outcome]}")
    if step.outputs is None:
        return _too_large(f"the outputs of {name}")
    return Gate(status="open", inputs=step.outputs)


def _all_of(gates: Sequence[Gate]) -> Gate:
    for status in "skipped", "waiting":
        if first := next((each for each in gates if each.status == status), None):
            return first
    inputs = outcomes.merged(each.inputs for each in gates)
    return _too_large("its inputs") if inputs is None else Gate(status="open", inputs=inputs)


def _too_large(what: str) -> Gate:
    return Gate(status="skipped", reason=f"{what} pass the limit of {MAX_INPUT_BYTES >> 10} KiB")
