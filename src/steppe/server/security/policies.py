"""Storing policies, and the roles that group them."""

import re

from msgspec.structs import replace

from steppe.model.acl import JobACL, Policy, Role
from steppe.model.errors import Invalid, NotFound
from steppe.model.ids import new_id
from steppe.state.tables import State
from steppe.state.transaction import Transaction

_NAME = re.compile(r"[a-zA-Z0-9-]{1,128}")
_LONGEST_DESCRIPTION = 256


def check_name(noun: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Invalid(f'invalid {noun} name "{name[:130]}": use 1 to 128 letters, digits or dashes')


def check_description(description: str) -> None:
    if len(description) > _LONGEST_DESCRIPTION:
        raise Invalid(f"a description can have at most {_LONGEST_DESCRIPTION} characters")


def put_policy(tx: Transaction, policy: Policy) -> None:
    """Store a policy. The caller has already checked that its rules parse."""
    check_name("policy", policy.name)
    check_description(policy.description)
    holders = None if policy.job_acl == JobACL() else policy.job_acl
    if holders:
        parts = holders.namespace, holders.job_id, holders.group, holders.task
        if any(parts[parts.index("") :] if "" in parts else ()):
            raise Invalid("in JobACL a task needs its group, a group its job, a job its namespace")
    tx.put(tx.state.policies, replace(policy, job_acl=holders, create_index=0))


def delete_policy(tx: Transaction, name: str) -> None:
    if name not in tx.state.policies:
        raise NotFound("ACL policy not found")
    tx.delete(tx.state.policies, name)


def find_role(state: State, role_id: str) -> Role:
    if role := state.roles.get(role_id):
        return role
    raise NotFound("ACL role not found")


def put_role(tx: Transaction, role: Role) -> Role:
    """Store a role. One without an ID is new."""
    state = tx.state
    if role.id:
        find_role(state, role.id)
    check_name("role", role.name)
    check_description(role.description)
    if any(other.id != role.id for other in state.roles_by_name[role.name]):
        raise Invalid(f'a role with the name "{role.name}" already exists')
    if not role.policies:
        raise Invalid("a role needs at least one policy")
    for link in role.policies:
        if link.name not in state.policies:
            raise Invalid(f'cannot find policy "{link.name}"')
    links = tuple(dict.fromkeys(role.policies))
    role = replace(role, id=role.id or new_id(tx.rng), policies=links, create_index=0)
    return tx.put(state.roles, role)


def delete_role(tx: Transaction, role_id: str) -> None:
    tx.delete(tx.state.roles, find_role(tx.state, role_id).id)
