"""Resolves a prefix of a name or an ID to the one record that it matches."""

import contextlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from steppe.cli.http.client import ApiClient, ApiError, Document, route
from steppe.cli.invocation import UsageError
from steppe.model.errors import Invalid, NotFound, Unavailable

_ID_LENGTH = 36
_ID = r"[0-9a-f-]{36}"
_MAX_LISTED = 10


class ResourceKind(NamedTuple):
    """A kind of API record: what messages call it, and the routes that list and read it."""

    noun: str
    list_path: str
    item_path: str
    key: str = "ID"
    has_uuid: bool = True
    query: Mapping[str, str] = {}  # for the list


JOB = ResourceKind("job", "/jobs", "/job", has_uuid=False)
ALLOCATION = ResourceKind("allocation", "/allocations", "/allocation")
NODE = ResourceKind("node", "/nodes", "/node")
EVALUATION = ResourceKind("evaluation", "/evaluations", "/evaluation")
DEPLOYMENT = ResourceKind("deployment", "/deployments", "/deployment")
NAMESPACE = ResourceKind("namespace", "/namespaces", "/namespace", "Name", has_uuid=False)
NODE_POOL = ResourceKind("node pool", "/node/pools", "/node/pool", "Name", has_uuid=False)


class JobHandle(NamedTuple):
    """A job that exists, and a client in its namespace."""

    client: ApiClient
    id: str

    def path(self, *segments: str) -> str:
        return route("job", self.id, *segments)

    def read(self, *segments: str, **query: object) -> list[Document]:
        records: list[Document] = self.client.get(self.path(*segments), **query) or []
        return records

    def fetch(self, *segments: str, **query: object) -> Document:
        record: Document = self.client.get(self.path(*segments), **query)
        return record

    def health(self) -> Document | None:
        """None from an agent that has no such route, such as Nomad's."""
        with contextlib.suppress(ApiError):
            found = self.fetch("health")
            return found if "Health" in found else None  # Nomad may answer with a job "NAME/health"
        return None

    def put(self, *segments: str, **body: object) -> Document:
        answer: Document = self.client.put(self.path(*segments), {"JobID": self.id, **body})
        return answer


def find_job(
    client: ApiClient, prefix: str, which: str = "", filter: str | None = None
) -> JobHandle:
    """Resolve a job's prefix. `which` describes `filter` in errors, as in "periodic"."""
    stub = match(client, JOB._replace(noun=f"{which} job".strip()), prefix, filter)
    return JobHandle(client.scoped(stub["Namespace"]), stub["ID"])


def find_job_or_runs(client: ApiClient, name: str) -> JobHandle:
    """Like `find_job`, but a whole name also finds a job of which only the runs are left."""
    if name and client.namespace != "*":
        with contextlib.suppress(ApiError):
            client.get(route("job", name, "runs"), per_page=1)
            return JobHandle(client, name)
    return find_job(client, name)


def find(client: ApiClient, kind: ResourceKind, prefix: str) -> Document:
    """Resolve a prefix, and fetch the full record."""
    if kind is NODE:
        prefix = _node_named(client, prefix) or prefix
    if not (kind.has_uuid and len(prefix) == _ID_LENGTH):
        stub = match(client, kind, prefix)
        client, prefix = client.scoped(stub.get("Namespace")), stub[kind.key]
    record: Document = client.get(kind.item_path + route(prefix))
    return record


def find_node(client: ApiClient, prefix: str | None, is_self: bool) -> Document:
    if is_self == (prefix is not None):
        raise UsageError("Give either a node's name or ID, or -self.")
    if prefix is None:
        prefix = client.get("/agent/self")["stats"].get("client", {}).get("node_id")
        if not prefix:
            raise Invalid(f"the agent at {client.address} is not a node, so -self names nothing")
    return find(client, NODE, prefix)


def _node_named(client: ApiClient, name: str) -> str | None:
    """The ID of the node with this name, if there is one. A whole ID is never a name."""
    if not name or not name.isprintable() or re.fullmatch(_ID, name):
        return None
    found = client.get("/nodes", filter=f"Name == {json.dumps(name, ensure_ascii=False)}")
    if len(found) > 1:
        matches = [f"{each['ID']} ({each['Status']}, in {each['Datacenter']})" for each in found]
        raise Invalid(f'more than one node is named "{name}": {join_names(matches)}')
    return found[0]["ID"] if found else None


def search(client: ApiClient, prefix: str, contexts: Collection[str]) -> tuple[str, str]:
    """Find the one match in any of the search contexts, such as "jobs". Returns (context, name)."""
    matches = client.put("/search", {"Prefix": prefix, "Context": "all"})["Matches"]
    found = [(context, name) for context in contexts for name in matches.get(context) or ()]
    exact = [(context, name) for context, name in found if name == prefix][:1]
    if not exact and "nodes" in contexts:
        with contextlib.suppress(ApiError):  # the token may not read nodes
            if node_id := _node_named(client, prefix):
                return "nodes", node_id
    found = exact or found
    if not found:
        raise NotFound(f'nothing matches "{prefix}"')
    if len(found) > 1:
        names = join_names([f"{name} ({context})" for context, name in found])
        raise Invalid(f'more than one thing matches "{prefix}": {names}')
    return found[0]


def match(
    client: ApiClient, kind: ResourceKind, prefix: str, filter: str | None = None
) -> Document:
    if not prefix:
        raise Invalid(f"the {kind.noun}'s {kind.key} is empty")
    # An exact match sorts first within its namespace, so one page is enough there.
    limit = None if client.namespace == "*" else _MAX_LISTED + 1
    query = {"prefix": prefix, "per_page": limit, "filter": filter, **kind.query}
    reply = client.request("GET", kind.list_path, **query)
    found: list[Document] = [each for each in reply.body if each[kind.key] == prefix] or reply.body
    if not found and reply.warning:
        raise Unavailable(reply.warning)
    if not found:
        is_scoped = client.namespace and kind not in (NODE, NAMESPACE, NODE_POOL)
        where = f' in namespace "{client.namespace}"' if is_scoped else ""
        raise NotFound(f'no {kind.noun} matches "{prefix}"{where}')
    if len(found) > 1:
        names = [_label(each, kind, client.namespace == "*") for each in found]
        raise Invalid(f'more than one {kind.noun} matches "{prefix}": {join_names(names)}')
    return found[0]


def _label(record: Document, kind: ResourceKind, with_namespace: bool) -> str:
    namespace = record.get("Namespace") if with_namespace else None
    return f"{record[kind.key]}{f' (in {namespace})' if namespace else ''}"


def join_names(names: Sequence[str]) -> str:
    return ", ".join(names[:_MAX_LISTED]) + (" and more" if names[_MAX_LISTED:] else "")


def choose(noun: str, given: str | None, names: Sequence[str], remedy: str) -> str:
    """Return `given` if it is among `names`. If none is given, there must be only one name."""
    if given and given in names:
        return given
    if given:
        raise NotFound(f'there is no {noun} "{given}". There are: {join_names(names)}')
    if len(names) > 1:
        raise Invalid(f"there is more than one {noun} ({join_names(names)}). {remedy}")
    return names[0]
