"""What people ask of a cluster. Each action returns its name, or nothing if it did not apply."""

from functools import partial

from steppe.jobspec.admit import admit
from steppe.model.errors import SteppeError
from steppe.model.node import DrainSpec
from steppe.model.time import SECOND
from steppe.server.fleet import allocations, drains, nodes
from steppe.server.scheduling import deployments
from steppe.server.workloads import jobs
from tests.simulation import workload

_JOB_NAMES = ("job0", "job1", "job2")


class Operator:
    def __init__(self, world):
        self._world, self._rng, self._documents = world, world.rng, {}

    @property
    def actions(self):
        """With their weights."""
        return {
            self.change_job: 10,
            self.stop_job: 1,
            self.pause: 1,
            self.drain: 2,
            self.stop_allocation: 1,
            self.purge_node: 0.3,
            self.collect_garbage: 0.7,
        }

    @property
    def _state(self):
        return self._world.server.state

    async def change_job(self, name=None):
        name = name or self._rng.choices(_JOB_NAMES, [4, 2, 1])[0]
        if ("default", name) in self._state.jobs:
            kind, document = workload.changed(self._rng, self._documents[name])
        else:
            kind, document = "new job", workload.new_job(self._rng, name)
        await self._register(kind, document)
        return kind

    async def stop_job(self):
        if job := self._pick(self._state.jobs):
            purge = self._rng.random() < 0.4
            await self._ask(f"stop {job.id}", partial(jobs.deregister, key=job.key, purge=purge))
            return "job purged" if purge else "job stopped"
        return None

    async def promote(self):
        if deployment := self._pick(
            each for each in self._state.deployments if _has_canaries(each)
        ):
            work = partial(deployments.promote, deployment_id=deployment.id)
            return await self._ask(f"promote {deployment.job_id}", work) and "promotion"
        return None

    async def pause(self):
        if deployment := self._pick(each for each in self._state.deployments if each.is_active):
            paused = deployment.status != "paused"
            work = partial(deployments.pause, deployment_id=deployment.id, paused=paused)
            await self._ask(f"{'pause' if paused else 'resume'} {deployment.job_id}", work)
            return "deployment paused or resumed"
        return None

    async def drain(self):
        if node := self._pick(self._state.nodes):
            deadline = self._rng.choice([-1, 20 * SECOND, 3600 * SECOND])
            begin = node.scheduling_eligibility == "eligible"
            await self._set_drain(node, DrainSpec(deadline=deadline) if begin else None)
            return "drain" if begin else "drain ended"
        return None

    async def stop_allocation(self):
        if allocation := self._pick(each for each in self._state.allocations if each.is_live):
            work = partial(allocations.stop, alloc_id=allocation.id)
            return await self._ask(f"stop {allocation.id[:8]}", work) and "allocation stopped"
        return None

    async def purge_node(self):
        if node := self._pick(self._state.nodes):
            await self._ask(f"purge {node.name}", partial(nodes.purge, node_id=node.id))
            return "node purged"
        return None

    async def collect_garbage(self):
        await self._attempt("collect garbage", self._world.server.collect_garbage())
        return "garbage collected"

    async def tidy(self):
        """Do what is left waiting for a person, and mend the jobs that cannot but fail."""
        for node in list(self._state.nodes):
            if node.scheduling_eligibility != "eligible":
                await self._set_drain(node, None)
        for job in list(self._state.jobs):
            if not job.stop and workload.is_broken(job):
                await self._register("mend", workload.mended(self._documents[job.id]))
            elif self._is_held_by_failure(job):
                work = partial(jobs.evaluate, key=job.key, force_reschedule=True)
                await self._ask(f"reschedule {job.id} by force", work)
                self._world.count("rescheduled by force after a failed deployment")
        await self.promote()
        for deployment in list(self._state.deployments):
            if deployment.status == "paused":
                work = partial(deployments.pause, deployment_id=deployment.id, paused=False)
                await self._ask(f"resume {deployment.job_id}", work)

    def _is_held_by_failure(self, job):
        """As in Nomad, a copy that a failed deployment found unhealthy waits for a person."""
        latest = self._state.latest_deployment(job.key)
        return (latest and latest.status == "failed") and any(
            (each.deployment_id, each.client_status, each.healthy) == (latest.id, "failed", False)
            for each in self._state.allocations_of_job[job.key]
            if each.is_wanted
        )

    async def _register(self, kind, document):
        self._documents[document["ID"]] = document
        job, _ = admit(document, namespace="default", region="global")
        await self._ask(f"{kind}: {workload.describe(job)}", partial(jobs.register, job=job))

    async def _set_drain(self, node, spec):
        work = partial(drains.set_drain, node_id=node.id, spec=spec, mark_eligible=True)
        what = f"drain {node.name}: {spec}" if spec else f"end the drain of {node.name}"
        await self._ask(what, work)

    async def _ask(self, what, work):
        """Whether the server did it."""

        def indexed(tx):
            work(tx)
            return tx.index if tx.commit().changes else 0

        index = await self._attempt(what, self._world.server.transact(indexed))
        self._world.checks.acknowledged(index or 0)
        return index is not None

    async def _attempt(self, what, request):
        self._world.tell(f"operator: {what}")
        try:
            return await request
        except (SteppeError, TimeoutError) as error:
            self._world.tell(f"operator: turned down: {error!r}")
            return None

    def _pick(self, candidates):
        candidates = sorted(candidates, key=lambda each: each.id)
        return self._rng.choice(candidates) if candidates else None


def _has_canaries(deployment):
    return deployment.is_active and any(g.awaits_promotion for g in deployment.task_groups.values())
