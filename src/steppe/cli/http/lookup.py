"""From the start of a name or an ID to the one record that it means."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import click

from steppe.cli.http.client import Client, Document, route
from steppe.model.errors import Invalid, NotFound

_ID_LENGTH = 36
_MOST_NAMED = 10


class Kind(NamedTuple):
    noun: str
    listed_at: str
    stored_at: str
    key: str = "ID"
    has_uuid: bool = True


JOB = Kind("job", "/jobs", "/job", has_uuid=False)
ALLOCATION = Kind("allocation", "/allocations", "/allocation")
NODE = Kind("node", "/nodes", "/node")
EVALUATION = Kind("evaluation", "/evaluations", "/evaluation")
DEPLOYMENT = Kind("deployment", "/deployments", "/deployment")
NAMESPACE = Kind("namespace", "/namespaces", "/namespace", "Name", has_uuid=False)
NODE_POOL = Kind("node pool", "/node/pools", "/node/pool", "Name", has_uuid=False)


class JobHandle(NamedTuple):
    """A job that exists, and a client in its namespace."""

    client: Client
    id: str

    def path(self, *segments: str) -> str:
        return route("job", self.id, *segments)

    def read(self, *segments: str, **query: object) -> list[Document]:
        records: list[Document] = self.client.get(self.path(*segments), **query) or []
        return records

    def fetch(self, *segments: str, **query: object) -> Document:
        record: Document = self.client.get(self.path(*segments), **query)
        return record

    def put(self, *segments: str, **body: object) -> Document:
        answer: Document = self.client.put(self.path(*segments), {"JobID": self.id, **body})
        return answer


def find_job(client: Client, prefix: str, which: str = "", filter: str | None = None) -> JobHandle:
    """`which` says in a word what `filter` selects."""
    stub = _match(client, JOB._replace(noun=f"{which} job".strip()), prefix, filter)
    return JobHandle(client.within(stub["Namespace"]), stub["ID"])


def find(client: Client, kind: Kind, prefix: str) -> Document:
    """The whole record."""
    if not (kind.has_uuid and len(prefix) == _ID_LENGTH):
        stub = _match(client, kind, prefix)
        client, prefix = client.within(stub.get("Namespace")), stub[kind.key]
    record: Document = client.get(kind.stored_at + route(prefix))
    return record


def find_node(client: Client, prefix: str | None, is_self: bool) -> Document:
    if is_self == (prefix is not None):
        raise click.UsageError("Give either a node's ID or -self.")
    if prefix is None:
        prefix = client.get("/agent/self")["stats"].get("client", {}).get("node_id")
        if not prefix:
            raise Invalid(f"the agent at {client.address} is not a node, so -self names nothing")
    return find(client, NODE, prefix)


def search(client: Client, prefix: str, contexts: Iterable[str]) -> tuple[str, str]:
    """The context, such as "jobs", and the name of the one thing that starts so."""
    matches = client.put("/search", {"Prefix": prefix, "Context": "all"})["Matches"]
    found = [(context, name) for context in contexts for name in matches.get(context) or ()]
    found = [(context, name) for context, name in found if name == prefix][:1] or found
    if not found:
        raise NotFound(f'nothing matches "{prefix}"')
    if len(found) > 1:
        names = listed([f"{name} ({context})" for context, name in found])
        raise Invalid(f'more than one thing matches "{prefix}": {names}')
    return found[0]


def _match(client: Client, kind: Kind, prefix: str, filter: str | None = None) -> Document:
    if not prefix:
        raise Invalid(f"the {kind.noun}'s {kind.key} is empty")
    # An exact match sorts first within its namespace, so one page is enough there.
    limit = None if client.namespace == "*" else _MOST_NAMED + 1
    found: list[Document] = client.get(kind.listed_at, prefix=prefix, per_page=limit, filter=filter)
    found = [each for each in found if each[kind.key] == prefix] or found
    if not found:
        is_scoped = client.namespace and kind not in (NODE, NAMESPACE, NODE_POOL)
        where = f' in namespace "{client.namespace}"' if is_scoped else ""
        raise NotFound(f'no {kind.noun} matches "{prefix}"{where}')
    if len(found) > 1:
        names = [_label(each, kind, client.namespace == "*") for each in found]
        raise Invalid(f'more than one {kind.noun} matches "{prefix}": {listed(names)}')
    return found[0]


def _label(record: Document, kind: Kind, with_namespace: bool) -> str:
    namespace = record.get("Namespace") if with_namespace else None
    return f"{record[kind.key]}{f' (in {namespace})' if namespace else ''}"


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (" and more" if names[_MOST_NAMED:] else "")


def choose(noun: str, given: str | None, names: Sequence[str], remedy: str) -> str:
    """The one that was named, or the only one."""
    if given and given in names:
        return given
    if given:
        raise NotFound(f'there is no {noun} "{given}". There are: {listed(names)}')
    if len(names) > 1:
        raise Invalid(f"there is more than one {noun} ({listed(names)}). {remedy}")
    return names[0]
