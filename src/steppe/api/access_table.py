"""The `/v1/acl` routes and their guards. On an open agent only `acl/status` works."""

from dataclasses import replace
from functools import wraps

from aiohttp import web

from steppe.api.access.guards import any_of, has_token_or_rule, management, public
from steppe.api.check_and_set import check_leader
from steppe.api.request import ApiRequest
from steppe.api.router import Route
from steppe.api.routes import login, policies, tokens
from steppe.model.errors import Invalid

_ROUTES = (
    Route("PUT", "acl/bootstrap", tokens.bootstrap, public),
    Route("GET", "acl/permissions", tokens.permissions, has_token_or_rule),
    Route("GET", "acl/tokens", tokens.list_all, management),
    Route("PUT", "acl/token", tokens.put, management, record=check_leader),
    Route("GET", "acl/token/self", tokens.read_own, tokens.has_token),
    Route("GET", "acl/token/{accessor}", tokens.read, any_of(management, tokens.is_own)),
    Route("PUT", "acl/token/{accessor}", tokens.put, management, record=check_leader),
    Route("DELETE", "acl/token/{accessor}", tokens.delete, management, record=check_leader),
    Route("PUT", "acl/token/onetime", tokens.make_one_time, tokens.has_token),
    Route("PUT", "acl/token/onetime/exchange", tokens.exchange, public),
    #
    Route("GET", "acl/policies", policies.list_policies, has_token_or_rule),
    Route("GET", "acl/policy/self", policies.own_policies, has_token_or_rule),
    Route("GET", "acl/policy/{name}", policies.read_policy, policies.may_read_policy),
    Route("PUT", "acl/policy/{name}", policies.put_policy, management, record=check_leader),
    Route("DELETE", "acl/policy/{name}", policies.delete_policy, management, record=check_leader),
    #
    Route("GET", "acl/roles", policies.list_roles, has_token_or_rule),
    Route("PUT", "acl/role", policies.put_role, management, record=check_leader),
    Route("GET", "acl/role/{id}", policies.read_role, policies.may_read_role),
    Route("GET", "acl/role/name/{name}", policies.read_role_by_name, policies.may_read_role),
    Route("PUT", "acl/role/{id}", policies.put_role, management, record=check_leader),
    Route("DELETE", "acl/role/{id}", policies.delete_role, management, record=check_leader),
    #
    Route("GET", "acl/auth-methods", login.list_methods, public),
    Route("PUT", "acl/auth-method", login.put_method, management),
    Route("GET", "acl/auth-method/{name}", login.read_method, management),
    Route("PUT", "acl/auth-method/{name}", login.put_method, management),
    Route("DELETE", "acl/auth-method/{name}", login.delete_method, management),
    #
    Route("GET", "acl/binding-rules", login.list_rules, management),
    Route("PUT", "acl/binding-rule", login.put_rule, management),
    Route("GET", "acl/binding-rule/{id}", login.read_rule, management),
    Route("PUT", "acl/binding-rule/{id}", login.put_rule, management),
    Route("DELETE", "acl/binding-rule/{id}", login.delete_rule, management),
    #
    Route("PUT", "acl/login", login.with_jwt, public),
    Route("PUT", "acl/oidc/auth-url", login.begin_oidc, public),
    Route("PUT", "acl/oidc/complete-auth", login.complete_oidc, public),
)


def _while_enabled(route: Route) -> Route:
    @wraps(route.handler)
    async def handle(request: ApiRequest) -> web.StreamResponse:
        if request.context.access == "open":
            raise Invalid(tokens.DISABLED)
        return await route.handler(request)

    return replace(route, handler=handle)


ACCESS_ROUTES = (*map(_while_enabled, _ROUTES), Route("GET", "acl/status", tokens.status, public))
