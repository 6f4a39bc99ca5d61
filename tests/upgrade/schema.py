"""Every name that is stored, or sent from one process to another.

`schema.json` holds them as of the last release. Records are compared by where they appear and
what they hold, so their labels there mean nothing and their classes can be renamed.

    python -m tests.upgrade.schema    # on a release, and never in between
"""

import json
from pathlib import Path

from msgspec import inspect

from steppe.api.access import authentication
from steppe.api.relaying import forwarding
from steppe.artifacts import messages
from steppe.client.integrations.credentials import task_credentials
from steppe.client.node import store as node_store
from steppe.client.policy import records
from steppe.consul import logins
from steppe.drivers.docker import labels
from steppe.drivers.docker import logs as docker_logs
from steppe.drivers.docker.records import ContainerRecord
from steppe.mesh.plan import MeshSnapshot
from steppe.model import errors
from steppe.model.identity import SignedIdentity
from steppe.network.records import NetworkRecord
from steppe.protocol import calls, session, websocket
from steppe.state import archive
from steppe.state.etcd import layout
from steppe.state.etcd.member import ServerMember
from steppe.state.journal import JournalEntry
from steppe.state.tables import State
from steppe.supervisor import processes, requests

PINNED = Path(__file__).with_name("schema.json")


def _roots():
    return {
        **{f"server table {name}": table.kind for name, table in State().tables.items()},
        "node table node": node_store.NodeRecord,
        "node table orders": records.DesiredAlloc,
        "node table progress": records.AllocState,
        "etcd head": layout.Head,
        "etcd manifest": layout.Manifest,
        "etcd entry": JournalEntry,
        "etcd server": ServerMember,
        "snapshot meta.json": archive.Meta,
        "file container.json": ContainerRecord,
        "file networks/ID.json": NetworkRecord,
        "file .credentials": task_credentials.HeldCredentials,
        "file knowledge.json": MeshSnapshot,
        "file logs.json": requests.LogSettings,
        "file of a container's log position": docker_logs._Bookmark,
        "file of Consul tokens": logins.LoginSubject,
        "session from node": session.FromNode,
        "session from server": session.FromServer,
        "call from server": calls.FromCaller,
        "call from node": calls.Answer,
        "answer of acl/permissions": authentication.ResolvedCaller,
        "answer of allocation/ID/identity": SignedIdentity,
        "to the supervisor": requests.ShimRequest,
        "to the artifact worker": messages.FetchRequest,
        "from the artifact worker": messages.FetchResult,
    }


def _constants():
    kinds = errors.Invalid, errors.NotFound, errors.Forbidden, errors.Conflict, errors.Unavailable
    return {
        "protocol": [
            str(websocket.PROTOCOL_VERSION),
            websocket.SESSION_PATH,
            websocket.CALL_PATH,
        ],
        "headers": [
            websocket.VERSION_HEADER,
            websocket.REFUSAL_HEADER,
            websocket.RELAYED_HEADER,
            forwarding.HOPS_HEADER,
            forwarding.FROM_SERVER_HEADER,
            forwarding.NOT_LEADER_HEADER,
        ],
        "kinds of failure": [calls.Failure.of(kind("")).kind for kind in kinds],
        "etcd keys": [
            *(layout.HEAD, layout.LOG, layout.LOG_CHUNKS, layout.SNAPSHOT),
            *(layout.SNAPSHOT_CHUNKS, layout.LEADER, layout.ALIVE, layout.KNOWN),
        ],
        "marks on tasks": [
            *(labels.ALLOCATION, labels.NODE, labels.LAUNCH, labels.TASK),
            processes.MARKER,
        ],
    }


def describe(is_hidden=lambda kind, field="", *value: False):
    """The schema of this code. `is_hidden` leaves out a record, a field or one of its values."""
    describer, roots = _Describer(is_hidden), {}
    for name, kind in _roots().items():
        describer.add(roots, name, inspect.type_info(kind), owner=None)
    return {"roots": roots | _constants(), "records": describer.records}


class _Describer:
    def __init__(self, is_hidden):
        self._is_hidden, self._labels, self.records = is_hidden, {}, {}

    def add(self, found, path, info, owner):
        """Note in `found` what the path may hold. `owner` is the record and field that it is."""
        match info:
            case inspect.UnionType():
                for each in info.types:
                    self.add(found, path, each, owner)
            case inspect.StructType() | inspect.NamedTupleType() | inspect.DataclassType():
                if not self._is_hidden(info.cls):
                    found.setdefault(path, []).append(self._reference(info))
            case inspect.CollectionType():
                self.add(found, f"{path}[]", info.item_type, owner)
            case inspect.TupleType():
                for place, each in enumerate(info.item_types):
                    self.add(found, f"{path}[{place}]", each, owner)
            case inspect.DictType():
                self.add(found, f"{path}{{key}}", info.key_type, owner)
                self.add(found, f"{path}{{value}}", info.value_type, owner)
            case inspect.LiteralType():
                shown = (each for each in info.values if not self._is_hidden(*owner, each))
                found.setdefault(path, []).extend(f"={each}" for each in shown)
            case _:
                found.setdefault(path, []).append(type(info).__name__.removesuffix("Type").lower())

    def _reference(self, info):
        if info.cls not in self._labels:
            label = info.cls.__name__
            while label in self._labels.values():
                label += "'"
            self._labels[info.cls] = label
            self.records[label] = self._fields(info)
        return f"{getattr(info, 'tag', None) or ''}@{self._labels[info.cls]}"

    def _fields(self, info):
        is_array = getattr(info, "array_like", isinstance(info, inspect.NamedTupleType))
        found = {}
        for place, field in enumerate(info.fields):
            path = f"[{place}]" if is_array else f".{field.encode_name}"
            if field.required:
                found[path] = ["required"]
            if field.required or not self._is_hidden(info.cls, field.name):
                self.add(found, path, field.type, (info.cls, field.name))
        return found


def facts(schema):
    """One line for each thing that a path may hold."""

    def below(prefix, fields):
        for path, kinds in fields.items():
            for kind in kinds:
                tag, is_record, label = kind.partition("@")
                if is_record:
                    place = f"{prefix}{path}<{tag}>" if tag else prefix + path
                    yield f"{place}: record"
                    yield from below(place, schema["records"][label])
                else:
                    yield f"{prefix}{path}: {kind}"

    return set(below("", schema["roots"]))


def as_text(schema):
    """JSON with a line for each field."""

    def lines(fields, indent):
        rows = (f"{indent}{json.dumps(path)}: {json.dumps(each)}" for path, each in fields.items())
        return ",\n".join(rows)

    blocks = ",\n".join(
        f'    "{name}": {{\n{lines(fields, " " * 6)}\n    }}'
        for name, fields in sorted(schema["records"].items())
    )
    roots = lines(schema["roots"], " " * 4)
    return f'{{\n  "roots": {{\n{roots}\n  }},\n  "records": {{\n{blocks}\n  }}\n}}\n'


if __name__ == "__main__":
    PINNED.write_text(as_text(describe()))
