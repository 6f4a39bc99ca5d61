"""Saving the whole state, and going back to it."""

from typing import Any, TypeAlias

from msgspec.structs import replace

from steppe.model.allocation import Allocation
from steppe.model.deployment import Deployment
from steppe.model.errors import Invalid
from steppe.model.job import Job
from steppe.model.node import Node
from steppe.model.record import Record
from steppe.server.scheduling import evaluations
from steppe.server.security import tokens
from steppe.server.security.keyring import Keyring
from steppe.state import summaries
from steppe.state.archive import Snapshot
from steppe.state.tables import State
from steppe.state.transaction import Transaction

_Tables: TypeAlias = dict[str, list[Any]]


def capture(state: State, keyring: Keyring) -> dict[str, list[Record]]:
    """Records are frozen, so these lists can be packed in a thread while the state moves on."""
    tables = {name: list(table) for name, table in state.tables.items()}
    return tables | {state.keys.name: list(map(keyring.exported, state.keys))}


def restore(tx: Transaction, keyring: Keyring, snapshot: Snapshot) -> None:
    """What is wanted goes back to the snapshot. What is known to run does not."""
    state = tx.state
    tables: _Tables = dict(snapshot.tables)
    if not tables[state.keys.name]:
        raise Invalid("the snapshot has no keyring")
    tables[state.keys.name] = list(map(keyring.imported, tables[state.keys.name]))
    followed = _follow_the_present(state, tables)
    managers = _stay_locked(state, keyring, tables)

    tx.begin_restore(snapshot.meta.index)
    for name, table in state.tables.items():
        tx.restore(table, tables[name])
    for token, secret in managers:
        tokens.issue(tx, keyring, token, secret)
    for job in list(state.jobs):
        if job.key in followed:
            summaries.recount(tx, job)
        if (job.status != "dead" or job.key in followed) and not job.is_template:
            evaluations.request(tx, job.key, "snapshot-restore")


def _stay_locked(state: State, keyring: Keyring, tables: _Tables) -> list[tokens.Issued]:
    """A snapshot from before the ACL bootstrap must not hand the cluster to the next caller.

    Gives the management tokens to keep, which the snapshot's keyring must seal anew.
    """
    if tables[state.bootstraps.name]:
        return []
    tables[state.bootstraps.name] = list(state.bootstraps)
    managers = (each for each in state.tokens if each.type == "management")
    return [tokens.reveal(state, keyring, each) for each in managers]


def _follow_the_present(state: State, tables: _Tables) -> set[tuple[str, str]]:
    """Keep the nodes, and what has since happened to the snapshot's job versions. Name those jobs.

    Otherwise a replacement that serves would be stopped, and a finished batch would run again.
    Of two records under one key, the later in a list wins.
    """
    versions = set(map(_identity, tables[state.job_versions.name]))

    def is_in_snapshot(record: Allocation | Deployment) -> bool:
        job = state.job_versions.get((*record.job_key, record.job_modify_index))
        return job is not None and _identity(job) in versions

    kept = {each.id: each for each in state.allocations if is_in_snapshot(each)}
    saved = {each.id: each for each in tables[state.allocations.name]}
    tables[state.allocations.name] = list((saved | kept).values())
    tables[state.registrations.name] = [
        *(each for each in tables[state.registrations.name] if each.alloc_id not in kept),
        *(each for each in state.registrations if each.alloc_id in kept),
    ]
    finished = (each for each in state.deployments if each.status == "successful")
    for name, later in (
        (state.deployments.name, filter(is_in_snapshot, finished)),
        (state.credentials.name, state.credentials),
        (state.signing_keys.name, state.signing_keys),  # running tasks hold what they signed
    ):
        tables[name] = [*tables[name], *later]
    nodes = {each.id: each for each in tables[state.nodes.name]}
    nodes |= {each.id: _as_ordered(each, nodes.get(each.id, each)) for each in state.nodes}
    tables[state.nodes.name] = list(nodes.values())
    return {each.job_key for each in kept.values() if each != saved.get(each.id)}


def _as_ordered(present: Node, saved: Node) -> Node:
    return replace(
        present,
        scheduling_eligibility=saved.scheduling_eligibility,
        drain=saved.drain,
        drain_strategy=saved.drain_strategy,
        last_drain=saved.last_drain,
    )


def _identity(job: Job) -> object:
    """Another cluster may have used the same index, but not in the same nanosecond."""
    return job.key, job.job_modify_index, job.submit_time
