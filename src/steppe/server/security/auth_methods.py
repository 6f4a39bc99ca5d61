"""Storing auth methods and their binding rules."""

from msgspec.structs import replace

from steppe.model.acl import Sealed
from steppe.model.errors import Invalid, NotFound
from steppe.model.ids import new_id
from steppe.model.login import AuthMethod, BindingRule, ClientSecret
from steppe.model.time import to_datetime
from steppe.server.security.keyring import Keyring
from steppe.server.security.policies import check_description, check_name
from steppe.state.tables import State
from steppe.state.transaction import Transaction

REDACTED = "redacted"  # stands for the client secret, and keeps it when it is sent back


def find(state: State, name: str) -> AuthMethod:
    if method := state.auth_methods.get(name):
        return method
    raise NotFound("auth-method not found")


def put(tx: Transaction, keyring: Keyring, method: AuthMethod) -> AuthMethod:
    state, name, now = tx.state, method.name, to_datetime(tx.now)
    check_name("auth method", name)
    for other in state.auth_methods:
        if method.default and other.default and other.name != name:
            raise Invalid(f'there is a default auth method already: "{other.name}"')
    if not (secret := method.config.client_secret):
        tx.delete(state.client_secrets, name)
    elif secret != REDACTED:
        key_id, ciphertext = keyring.seal(secret.encode(), _subject(name))
        sealed = Sealed(key_id=key_id, ciphertext=ciphertext)
        tx.put(state.client_secrets, ClientSecret(method=name, sealed=sealed))
    elif name not in state.client_secrets:
        raise Invalid(f'OIDCClientSecret is "{REDACTED}", and there is no earlier one to keep')
    config = replace(method.config, client_secret=REDACTED if secret else "")
    created = earlier.created if (earlier := state.auth_methods.get(name)) else now
    method = replace(method, config=config, created=created, modified=now, create_index=0)
    return tx.put(state.auth_methods, method)


def client_secret(state: State, keyring: Keyring, name: str) -> str:
    if not (stored := state.client_secrets.get(name)):
        return ""
    return keyring.open(stored.sealed.key_id, stored.sealed.ciphertext, _subject(name)).decode()


def delete(tx: Transaction, name: str) -> None:
    tx.delete(tx.state.auth_methods, find(tx.state, name).name)
    tx.delete(tx.state.client_secrets, name)
    for rule in rules_of(tx.state, name):
        tx.delete(tx.state.binding_rules, rule.id)


def rules_of(state: State, name: str) -> list[BindingRule]:
    return [each for each in state.binding_rules if each.auth_method == name]


def find_rule(state: State, rule_id: str) -> BindingRule:
    if rule := state.binding_rules.get(rule_id):
        return rule
    raise NotFound("ACL binding rule not found")


def put_rule(tx: Transaction, rule: BindingRule) -> BindingRule:
    """Store a binding rule. One without an ID is new."""
    check_description(rule.description)
    now = to_datetime(tx.now)
    created = find_rule(tx.state, rule.id).created if rule.id else now
    rule = replace(rule, id=rule.id or new_id(tx.rng), created=created, modified=now)
    return tx.put(tx.state.binding_rules, replace(rule, create_index=0))


def delete_rule(tx: Transaction, rule_id: str) -> None:
    tx.delete(tx.state.binding_rules, find_rule(tx.state, rule_id).id)


def _subject(name: str) -> str:
    return f"client secret of auth method {name}"
