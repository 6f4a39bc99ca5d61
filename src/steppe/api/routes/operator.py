"""Operator routes: scheduler settings, upgrade status, and forced garbage collection."""

from aiohttp import web

from steppe.api.reading.blocking import watch_tables
from steppe.api.reading.views import job_stub
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.write_replies import empty_reply
from steppe.model.cluster import SchedulerConfiguration
from steppe.model.identity import VAULT_IDENTITY
from steppe.model.task import Task
from steppe.server import garbage, scheduler_settings
from steppe.state import summaries
from steppe.state.transaction import Transaction


async def read_scheduler(request: ApiRequest) -> web.Response:
    index = await watch_tables(request, request.state.settings)
    answer = {"SchedulerConfig": request.state.scheduler_configuration, "Index": index}
    return reply(request, answer, index)


async def put_scheduler(request: ApiRequest) -> web.Response:
    settings, cas = await request.body(SchedulerConfiguration), request.optional_integer("cas")
    updated, index = await request.transact(lambda tx: scheduler_settings.put(tx, settings, cas))
    return reply(request, {"Updated": updated, "Index": index}, index)


async def check_vault_upgrade(request: ApiRequest) -> web.Response:
    """Every task logs in to Vault by its identity, but for one that has none to log in with."""
    state, has_default = request.state, VAULT_IDENTITY in request.server.config.identities.defaults

    def lacks_identity(task: Task) -> bool:
        return bool(task.vault) and all(each.name != VAULT_IDENTITY for each in task.identities)

    jobs = [
        job_stub(state, job)
        for job in (() if has_default else state.jobs)
        if request.may.namespace(job.namespace, "read-job")
        and any(lacks_identity(task) for group in job.task_groups for task in group.tasks)
    ]
    answer = {"JobsWithoutVaultIdentity": jobs, "OutdatedNodes": [], "VaultTokens": None}
    return reply(request, answer, state.index)


async def upgrade_status(request: ApiRequest) -> web.Response:
    """Each agent's release, and what an upgrade waits for."""
    return reply(request, request.server.upgrader.status(), request.state.index)


async def accept_loss(request: ApiRequest) -> web.Response:
    """Carries on with the present state after some has been lost."""
    nodes, index = await request.transact(request.server.losses.accept)
    return reply(request, {"Nodes": nodes, "Index": index}, index)


async def collect_garbage(request: ApiRequest) -> web.Response:
    await garbage.collect(request.server.store, request.server.config, force=True)
    return empty_reply(request.state.index)


async def recount_summaries(request: ApiRequest) -> web.Response:
    def recount(tx: Transaction) -> None:
        for job in tx.state.jobs:
            summaries.recount(tx, job)

    _, index = await request.transact(recount)
    return empty_reply(index)
