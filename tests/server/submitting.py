"""Submitting a job to a real store, and waiting for its evaluation."""

from functools import partial

from steppe.server.workloads import jobs

VAST = {"cpu": 10**6, "memory": 10**6}  # a node with room for any job


async def submit(store, spec):
    release = partial(jobs.release, job=spec, triggered_by="job-register")
    return (await store.transact(release)).evaluation.id


async def outcome(store, evaluation_id):
    table = store.state.evaluations
    await store.wait_for([table], lambda: not table[evaluation_id].is_open)
    return table[evaluation_id]
