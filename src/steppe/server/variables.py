"""Reading and writing variables."""

import re

import msgspec

from steppe.model.errors import Conflict, Invalid
from steppe.model.variable import SealedVariable, Variable, VariableMetadata
from steppe.server import quotas
from steppe.server.security.keyring import Keyring
from steppe.state.tables import State
from steppe.state.transaction import Transaction

MAX_BYTES = 64 * 2**10  # of all keys and values together
LONGEST_PATH = 128

_PATH = re.compile(r"[a-zA-Z0-9_~-]+(/[a-zA-Z0-9_~-]+)*")
_OPEN_TO_USERS = re.compile(r"nomad/(jobs(/.+)?|job-templates/[^/]+)")


class CasConflict(Conflict):
    """A check-and-set write named an index that is not the variable's current one."""

    def __init__(self, current: Variable) -> None:
        super().__init__(f'variable "{current.path}" is at index {current.modify_index}')
        self.current = current  # with indexes of zero if there is none


def read(state: State, keyring: Keyring, namespace: str, path: str) -> Variable | None:
    sealed = state.variables.get((namespace, path))
    return unseal(keyring, sealed) if sealed else None


def list_under(state: State, namespace: str, prefix: str) -> list[VariableMetadata]:
    return [each.metadata() for each in state.variables_by_path.under(namespace, prefix)]


def unseal(keyring: Keyring, sealed: SealedVariable) -> Variable:
    content = keyring.open(sealed.key_id, sealed.ciphertext, _subject(sealed))
    items = msgspec.msgpack.decode(content, type=dict[str, str])
    return Variable(**msgspec.structs.asdict(sealed.metadata()), items=items)


def put(tx: Transaction, keyring: Keyring, variable: Variable, cas: int | None = None) -> Variable:
    """Store a variable. `cas` is the modify index that it must have now, or 0 for a new one."""
    namespace, path = variable.namespace, variable.path
    _check_path(path)
    if not (variable.items or (namespace, path) in tx.state.variable_locks):
        raise Invalid("variable missing required Items object")  # clients compare all of it
    _check_size(variable.items)
    if namespace not in tx.state.namespaces:
        raise Invalid(f'namespace "{namespace}" does not exist')
    _check_index(tx.state, keyring, namespace, path, cas)
    content = msgspec.msgpack.encode(variable.items, order="sorted")
    key_id, ciphertext = keyring.seal(content, _subject(variable))
    quotas.check_variable(tx.state, namespace, path, len(ciphertext))
    sealed = SealedVariable(namespace=namespace, path=path, key_id=key_id, ciphertext=ciphertext)
    return unseal(keyring, tx.put(tx.state.variables, sealed))


def delete(
    tx: Transaction, keyring: Keyring, namespace: str, path: str, cas: int | None = None
) -> None:
    _check_index(tx.state, keyring, namespace, path, cas)
    tx.delete(tx.state.variables, (namespace, path))


def _subject(variable: VariableMetadata) -> str:
    """The associated data of a variable's ciphertext. It is part of the stored format."""
    return f"variable {variable.path}@{variable.namespace}"


def _check_path(path: str) -> None:
    if len(path) > LONGEST_PATH:
        raise Invalid(f"a variable's path is limited to {LONGEST_PATH} characters")
    if not _PATH.fullmatch(path):
        raise Invalid(
            f'invalid path "{path}": use letters, digits, "-", "_" and "~", '
            "in parts that single slashes separate"
        )
    if path.partition("/")[0] == "nomad" and not _OPEN_TO_USERS.fullmatch(path):
        raise Invalid(
            f'path "{path}" is reserved: under "nomad", write to "nomad/jobs" and below, '
            'or to "nomad/job-templates/NAME"'
        )


def _check_size(items: dict[str, str]) -> None:
    size = sum(len(key.encode()) + len(value.encode()) for key, value in items.items())
    if size > MAX_BYTES:
        raise Invalid(
            f"the variable's items take {size} bytes, and the limit is {MAX_BYTES >> 10} KiB"
        )


def _check_index(
    state: State, keyring: Keyring, namespace: str, path: str, cas: int | None
) -> None:
    sealed = state.variables.get((namespace, path))
    if cas not in (None, sealed.modify_index if sealed else 0):
        absent = Variable(namespace=namespace, path=path)
        raise CasConflict(unseal(keyring, sealed) if sealed else absent)
