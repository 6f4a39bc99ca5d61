"""A job's history: numbering, marking and pruning its versions."""

from msgspec.structs import replace

from steppe.model.errors import Conflict, Invalid, NotFound
from steppe.model.job import Job, JobKey, JobVersionTag
from steppe.model.job_status import JobSubmission
from steppe.state.tables import State, VersionKey
from steppe.state.transaction import Transaction

VERSIONS_KEPT = 6


def key_of(job: Job) -> VersionKey:
    return job.namespace, job.id, job.job_modify_index


def find(state: State, job: Job, version: int) -> Job:
    if found := next((each for each in state.history(job) if each.version == version), None):
        return found
    raise NotFound(f'version {version} of job "{job.id}" not found')


def find_tagged(state: State, job: Job, name: str) -> Job:
    if found := _tagged(state, job, name):
        return found
    raise NotFound(f'tag "{name}" of job "{job.id}" not found')


def numbered(job: Job, current: Job | None, index: int, now: int) -> Job:
    """`job` as the version that follows `current`."""
    return replace(
        job,
        version=current.version + 1 if current else 0,
        status=current.status if current else "pending",
        stable=False,
        version_tag=None,
        submit_time=now,
        create_index=current.create_index if current else index,
        job_modify_index=index,
    )


def add(tx: Transaction, job: Job, submission: JobSubmission | None) -> Job:
    state = tx.state
    job = tx.put(state.jobs, numbered(job, state.jobs.get(job.key), tx.index, tx.now))
    tx.put(state.job_versions, job)
    if submission:
        attach(tx, job, submission)
    if job.version >= VERSIONS_KEPT:
        prune(tx, job.key)
    return job


def attach(tx: Transaction, job: Job, submission: JobSubmission) -> None:
    placed = replace(
        submission,
        namespace=job.namespace,
        job_id=job.id,
        version=job.version,
        job_modify_index=job.job_modify_index,
        create_index=0,
    )
    tx.put(tx.state.submissions, placed)


def set_stable(tx: Transaction, job: Job, version: int, stable: bool) -> None:
    _amend(tx, find(tx.state, job, version), stable=stable)


def tag(tx: Transaction, job: Job, version: int, name: str, description: str = "") -> JobVersionTag:
    if not name:
        raise Invalid("a tag needs a name")
    if (holder := _tagged(tx.state, job, name)) and holder.version != version:
        raise Conflict(f'tag "{name}" is already on version {holder.version}: unset it first')
    label = JobVersionTag(name=name, description=description, tagged_time=tx.now)
    _amend(tx, find(tx.state, job, version), version_tag=label)
    return label


def untag(tx: Transaction, job: Job, name: str) -> None:
    _amend(tx, find_tagged(tx.state, job, name), version_tag=None)


def prune(tx: Transaction, key: JobKey) -> None:
    """Delete old versions, but keep the newest, the tagged, the last stable and those in use."""
    state = tx.state
    history = state.history(job) if (job := state.jobs.get(key)) else []
    kept = [
        *history[:VERSIONS_KEPT],
        *(each for each in history if each.version_tag),
        *[each for each in history if each.stable][:1],
    ]
    wanted = {each.job_modify_index for each in kept}
    wanted.update(each.job_modify_index for each in state.allocations_of_job[key])
    for version in list(state.versions_of_job[key]):
        if version.job_modify_index not in wanted:
            tx.delete(state.job_versions, key_of(version))
            tx.delete(state.submissions, key_of(version))


def _tagged(state: State, job: Job, name: str) -> Job | None:
    tagged = (each for each in state.history(job) if each.version_tag)
    return next(
        (each for each in tagged if each.version_tag and each.version_tag.name == name), None
    )


def _amend(tx: Transaction, version: Job, **marks: object) -> None:
    tx.put(tx.state.job_versions, replace(version, **marks))
    current = tx.state.jobs[version.key]
    if current.version == version.version:
        tx.put(tx.state.jobs, replace(current, **marks))
