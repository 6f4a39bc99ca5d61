"""Routes for ACL policies and roles. A client token sees only those that it has."""

from aiohttp import web
from msgspec.structs import replace

from steppe.api.check_and_set import delete_if_unchanged, transact_if_unchanged
from steppe.api.errors import RecordMissing
from steppe.api.lists.paging import BY_ID, BY_NAME
from steppe.api.reading.blocking import watch, watch_record, watch_tables
from steppe.api.reading.listing import ListQuery
from steppe.api.replies import reply
from steppe.api.request import ApiRequest
from steppe.api.watches.selections import Selection
from steppe.api.write_replies import empty_reply
from steppe.auth.policy import parse_policy
from steppe.model.acl import Policy, Role
from steppe.server.security import policies


def may_read_policy(request: ApiRequest) -> bool:
    """Needs a management token, or one with that policy."""
    return request.may.management or request.path["name"] in request.caller.policies


def may_read_role(request: ApiRequest) -> bool:
    """Needs a management token, or one with that role."""
    named = request.path.get("id"), request.path.get("name")
    own = _roles(request)
    return request.may.management or any(named[0] == r.id or named[1] == r.name for r in own)


async def list_policies(request: ApiRequest) -> web.Response:
    return await _list_policies(request, only_own=not request.may.management)


async def own_policies(request: ApiRequest) -> web.Response:
    return await _list_policies(request, only_own=True)


async def read_policy(request: ApiRequest) -> web.Response:
    table = request.state.policies
    return reply(request, *await watch_record(request, table, request.path["name"], "ACL policy"))


async def put_policy(request: ApiRequest) -> web.Response:
    body = await request.body(Policy)
    request.check_names("name", Name=body.name)
    await request.compute(lambda: parse_policy(body.rules))
    policy = replace(body, name=request.path["name"])
    _, index = await transact_if_unchanged(
        request,
        request.state.policies,
        policy.name,
        "ACL policy",
        lambda tx: policies.put_policy(tx, policy),
    )
    return empty_reply(index)


async def delete_policy(request: ApiRequest) -> web.Response:
    table, name = request.state.policies, request.path["name"]
    index = await delete_if_unchanged(request, table, name, "ACL policy", policies.delete_policy)
    return empty_reply(index)


async def list_roles(request: ApiRequest) -> web.Response:
    listing: ListQuery[Role] = ListQuery(request, BY_ID, Role)
    index = await watch_tables(request, request.state.roles)
    return await listing.reply(_roles(request), index)


async def read_role(request: ApiRequest) -> web.Response:
    table = request.state.roles
    return reply(request, *await watch_record(request, table, request.path["id"], "ACL role"))


async def read_role_by_name(request: ApiRequest) -> web.Response:
    index = await watch(request, Selection(request.state.roles).where(name=request.path["name"]))
    for role in request.state.roles_by_name[request.path["name"]]:
        return reply(request, role, index)
    raise RecordMissing("ACL role not found", index)


async def put_role(request: ApiRequest) -> web.Response:
    body = await request.body(Role)
    request.check_names("id", ID=body.id)
    role = replace(body, id=request.path.get("id", body.id))
    request.audit_details["name"] = role.name
    stored, index = await transact_if_unchanged(
        request, request.state.roles, role.id, "ACL role", lambda tx: policies.put_role(tx, role)
    )
    return reply(request, stored, index)


async def delete_role(request: ApiRequest) -> web.Response:
    table, role_id = request.state.roles, request.path["id"]
    index = await delete_if_unchanged(request, table, role_id, "ACL role", policies.delete_role)
    return empty_reply(index)


async def _list_policies(request: ApiRequest, only_own: bool) -> web.Response:
    table = request.state.policies
    listing: ListQuery[Policy] = ListQuery(request, BY_NAME, Policy)
    index = await watch_tables(request, table)
    found = [each for each in table if not only_own or each.name in request.caller.policies]
    return await listing.reply(found, index, _stub)


def _stub(policy: Policy) -> dict[str, object]:
    return {
        "Name": policy.name,
        "Description": policy.description,
        "JobACL": policy.job_acl,
        "CreateIndex": policy.create_index,
        "ModifyIndex": policy.modify_index,
    }


def _roles(request: ApiRequest) -> list[Role]:
    token, table = request.caller.token, request.state.roles
    if request.may.management:
        return list(table)
    return [table[link.id] for link in token.roles if link.id in table] if token else []
