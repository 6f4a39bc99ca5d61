"""Binding rules: which policies and roles a login's claims give. A selector is a `filter`."""

import logging
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from steppe.auth import methods
from steppe.auth.jwts import Claims, LoginRejected
from steppe.model.acl import RoleLink, Token
from steppe.model.errors import Invalid
from steppe.model.login import AuthMethod, BindingRule
from steppe.model.record import Record
from steppe.model.time import parse_duration, to_datetime
from steppe.server.security import auth_methods, tokens
from steppe.state.transaction import Transaction

log = logging.getLogger(__name__)


def check(rule: BindingRule, method: AuthMethod) -> None:
    """Raise Invalid if the rule is malformed. One that selects on unmapped claims is idle."""
    if rule.bind_type not in ("role", "policy", "management"):
        raise Invalid('BindType must be "role", "policy" or "management"')
    if (rule.bind_type == "management") == bool(rule.bind_name):
        raise Invalid("BindName is needed for a role or a policy, and not for management")
    if rule.selector.strip():
        from steppe.api.filter import syntax

        syntax.parse(rule.selector)
    methods.interpolate(rule.bind_name, methods.map_claims(method.config, {}).values)


def token_for(tx: Transaction, method: AuthMethod, claims: Claims) -> Token:
    """The token that the rules give for these claims, not yet stored. Raises if they give none."""
    state, who = tx.state, methods.map_claims(method.config, claims)
    if method.config.verbose_logging:
        log.info("a login by %s has the mapped claims %r", method.name, who)
    bound = list(_bound(auth_methods.rules_of(state, method.name), who))
    token = replace(
        tokens.draft(tx),
        name=methods.token_name(method, who)[: tokens.LONGEST_NAME],
        is_global=method.token_locality == "global",
        expiration_time=to_datetime(tx.now + parse_duration(str(method.max_token_ttl))),
    )
    if ("management", "") in bound:
        return replace(token, type="management")
    policies = [name for kind, name in bound if kind == "policy" and name in state.policies]
    roles = [name for kind, name in bound if kind == "role" and state.roles_by_name[name]]
    if not (policies or roles):
        raise LoginRejected("no binding rule gives it a role or a policy")
    links = tuple(RoleLink(name=each) for each in sorted(roles))
    return replace(token, policies=tuple(sorted(policies)), roles=links)


def _bound(rules: list[BindingRule], who: methods.MappedClaims) -> Iterable[tuple[str, str]]:
    lowered = {name: value.lower() for name, value in who.values.items()}
    for rule in rules:
        try:
            if _selects(rule.selector, who):
                yield rule.bind_type, methods.interpolate(rule.bind_name, lowered)
        except Invalid as error:  # it names a claim that the method does not map
            log.warning("binding rule %s is passed over: %s", rule.id, error)


def _selects(selector: str, who: methods.MappedClaims) -> bool:
    if not selector.strip():
        return True
    from steppe.api.filter.compiler import compile_filter

    kind = _shape(tuple(who.values), tuple(who.lists))
    subject = msgspec.convert({"value": who.values, "list": who.lists}, kind)
    return compile_filter(selector, kind)(subject)


@lru_cache(256)
def _shape(values: tuple[str, ...], lists: tuple[str, ...]) -> Any:
    """A record type for the claims. In a map, `!=` on a misspelt name would match every user."""

    def struct(fields: dict[str, Any]) -> Any:
        names = {f"field{place}": name for place, name in enumerate(fields)}
        members = [(own, fields[name]) for own, name in names.items()]
        return msgspec.defstruct("Claims", members, bases=(Record,), rename=names, frozen=True)

    value, listed = dict.fromkeys(values, str), dict.fromkeys(lists, tuple[str, ...])
    return struct({"value": struct(value), "list": struct(listed)})
