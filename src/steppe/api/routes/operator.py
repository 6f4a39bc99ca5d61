"""The scheduler's settings, the servers, and housekeeping on demand."""

from aiohttp import web

from steppe.api.reading.blocking import watch_tables
from steppe.api.receipts import empty_receipt
from steppe.api.replies import reply
from steppe.api.request import Request
from steppe.model.cluster import SchedulerConfiguration
from steppe.server import garbage, scheduler_settings
from steppe.state import summaries
from steppe.state.transaction import Transaction


async def read_scheduler(request: Request) -> web.Response:
    index = await watch_tables(request, request.state.settings)
    answer = {"SchedulerConfig": request.state.scheduler_configuration, "Index": index}
    return reply(request, answer, index)


async def put_scheduler(request: Request) -> web.Response:
    settings, cas = await request.body(SchedulerConfiguration), request.optional_integer("cas")
    updated, index = await request.transact(lambda tx: scheduler_settings.put(tx, settings, cas))
    return reply(request, {"Updated": updated, "Index": index}, index)


async def list_peers(request: Request) -> web.Response:
    """There is no Raft. These are the servers that could lead, in the form that tools expect."""
    leadership, region = request.server.leadership, request.context.agent.region
    leader, index = leadership.leader, request.state.index
    servers = [
        {
            "ID": each.name,
            "Node": f"{each.name}.{region}",
            "Address": each.rpc_address,
            "Leader": leader is not None and each.name == leader.name,
            "Voter": True,
            "RaftProtocol": "none",
        }
        for each in leadership.members
        if each.is_alive
    ]
    return reply(request, {"Servers": servers, "Index": index}, index)


async def upgrade_status(request: Request) -> web.Response:
    return reply(request, request.server.upgrader.status(), request.state.index)


async def collect_garbage(request: Request) -> web.Response:
    await garbage.collect(request.server.store, request.server.config, force=True)
    return empty_receipt(request.state.index)


async def recount_summaries(request: Request) -> web.Response:
    def recount(tx: Transaction) -> None:
        for job in tx.state.jobs:
            summaries.recount(tx, job)

    _, index = await request.transact(recount)
    return empty_receipt(index)
