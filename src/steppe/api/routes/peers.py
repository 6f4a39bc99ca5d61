"""The servers, in the terms of Nomad's Raft and autopilot. Steppe itself has neither."""

from aiohttp import web

from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.model.errors import Conflict, Invalid, NotFound
from steppe.model.record import Record
from steppe.state.etcd.member import ServerMember


class AutopilotSettings(Record, frozen=True, kw_only=True):
    cleanup_dead_servers: bool = False


async def list_peers(request: ApiRequest) -> web.Response:
    """Lists only the servers that are alive."""
    living = (each for each in request.server.leadership.members if each.is_alive)
    servers = [_peer(request, each) | {"RaftProtocol": "none"} for each in living]
    return reply(request, {"Servers": servers, "Index": request.state.index}, request.state.index)


async def health(request: ApiRequest) -> web.Response:
    """429 while a server is dead, as in Nomad."""
    members = request.server.leadership.members
    servers = [
        _peer(request, each)
        | {
            "Name": f"{each.name}.{request.context.agent.region}",
            "Version": each.version,
            "Healthy": each.is_alive,
            "SerfStatus": "alive" if each.is_alive else "failed",
            "LastContact": "0s",
        }
        for each in members
    ]
    voters = [each for each in servers if each["Voter"]]
    needed = len(voters) // 2 + 1 if request.context.etcd else 1  # another etcd has its own quorum
    answer = {
        "Healthy": all(each.is_alive for each in members),
        "FailureTolerance": max(sum(bool(each["Healthy"]) for each in voters) - needed, 0),
        "Leader": next((each["ID"] for each in servers if each["Leader"]), ""),
        "Voters": [each["ID"] for each in voters],
        "Servers": servers,
    }
    response = reply(request, answer, request.state.index)
    if not answer["Healthy"]:
        response.set_status(web.HTTPTooManyRequests.status_code)
    return response


async def read_autopilot(request: ApiRequest) -> web.Response:
    timers = {"LastContactThreshold": "0s", "ServerStabilizationTime": "0s"}
    return reply(request, {"CleanupDeadServers": False} | timers, request.state.index)


async def put_autopilot(request: ApiRequest) -> web.Response:
    """There is no setting to change, so it accepts only the present values."""
    if (await request.body(AutopilotSettings)).cleanup_dead_servers:
        raise Invalid('a dead server is never removed by itself: use "steppe cluster remove"')
    return reply(request, True, request.state.index)


async def remove_peer(request: ApiRequest) -> web.Response:
    await request.server.leadership.forget(_chosen(request).name)
    return web.Response()


async def transfer_leadership(request: ApiRequest) -> web.Response:
    leadership, successor = request.server.leadership, _chosen(request)
    if not successor.is_alive:
        raise Conflict(f'server "{successor.name}" is not alive')
    is_leader = successor.name == leadership.me.name
    if not is_leader:
        await leadership.hand_over(successor.name)
    ends = {"From": leadership.me, "To": successor}
    answer = {end: {"ID": each.name, "Address": each.rpc_address} for end, each in ends.items()}
    return reply(request, answer | {"Noop": is_leader})


def _peer(request: ApiRequest, member: ServerMember) -> dict[str, object]:
    leader, etcd = request.server.leadership.leader, request.context.etcd
    return {
        "ID": member.name,
        "Node": f"{member.name}.{request.context.agent.region}",
        "Address": member.rpc_address,
        "Leader": leader is not None and member.name == leader.name,
        "Voter": not etcd or etcd.role_of(member) == "voter",
    }


def _chosen(request: ApiRequest) -> ServerMember:
    given = {name: text for name in ("id", "address") if (text := request.query.get(name))}
    if len(given) != 1:
        raise Invalid('give the server\'s "id" or its "address"')
    ((name, text),) = given.items()
    for member in request.server.leadership.members:
        if text == (member.name if name == "id" else member.rpc_address):
            return member
    raise NotFound(f'{name} "{text}" was not found in the Raft configuration')
