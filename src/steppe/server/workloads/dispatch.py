"""`job dispatch`: creating a child of a parameterized job."""

from msgspec.structs import replace

from steppe.model.errors import Conflict, Invalid
from steppe.model.ids import new_id, short
from steppe.model.job import Job, JobKey, ParameterizedJobConfig
from steppe.model.time import SECOND
from steppe.server.workloads import admission, jobs
from steppe.state.transaction import Transaction

LARGEST_PAYLOAD = 16 * 1024


def dispatch(
    tx: Transaction,
    key: JobKey,
    *,
    payload: bytes = b"",
    meta: dict[str, str] | None = None,
    idempotency_token: str = "",
    id_prefix: str = "",
    priority: int = 0,
) -> jobs.JobRegistration:
    """Create a child job. A repeated idempotency token gives the earlier one, and no evaluation."""
    parent, meta = jobs.find(tx.state, key), meta or {}
    admission.check_open(tx.state)
    if not parent.parameterized_job or parent.dispatched:
        raise Invalid(f'job "{parent.id}" is not parameterized')
    if parent.stop:
        raise Conflict(f'job "{parent.id}" is stopped')
    if not 0 <= priority <= 100:
        raise Invalid("priority must be from 1 to 100")
    if id_prefix and not (
        id_prefix.isprintable() and " " not in id_prefix and len(id_prefix) <= 128
    ):
        raise Invalid("the ID prefix must be at most 128 printable characters, with no spaces")
    _check_payload(parent.parameterized_job, payload)
    _check_meta(parent.parameterized_job, meta)
    for child in tx.state.children_by_token[(*key, idempotency_token)] if idempotency_token else ():
        return jobs.JobRegistration(child, None)

    child_id = _unused_id(tx, parent, id_prefix)
    child = replace(
        parent,
        id=child_id,
        name=child_id,
        parent_id=parent.id,
        dispatched=True,
        dispatch_idempotency_token=idempotency_token,
        payload=payload or None,
        meta=parent.meta | meta,
        priority=priority or parent.priority,
    )
    return jobs.release(tx, child, "job-register")


def _unused_id(tx: Transaction, parent: Job, prefix: str) -> str:
    """Nomad's form has only 32 random bits, so two of one second's dispatches can draw the same."""
    while True:
        parts = ["dispatch", prefix, str(tx.now // SECOND), short(new_id(tx.rng))]
        child_id = f"{parent.id}/{'-'.join(filter(None, parts))}"
        if (parent.namespace, child_id) not in tx.state.jobs:
            return child_id


def _check_payload(rules: ParameterizedJobConfig, payload: bytes) -> None:
    if rules.payload == "required" and not payload:
        raise Invalid("the job requires a payload, and none was given")
    if rules.payload == "forbidden" and payload:
        raise Invalid("the job forbids a payload, and one was given")
    if len(payload) > LARGEST_PAYLOAD:
        raise Invalid(f"the payload has {len(payload)} bytes; the limit is {LARGEST_PAYLOAD}")


def _check_meta(rules: ParameterizedJobConfig, meta: dict[str, str]) -> None:
    if unknown := sorted(meta.keys() - {*rules.meta_required, *rules.meta_optional}):
        raise Invalid(f"the job does not take these meta keys: {', '.join(unknown)}")
    if missing := [name for name in rules.meta_required if name not in meta]:
        raise Invalid(f"the job requires these meta keys: {', '.join(missing)}")
