"""Compares the source with the target, in the order in which things depend on one another."""

from collections.abc import Iterator
from typing import Any

from steppe.cli.commands.importing.clusters import Cluster
from steppe.cli.commands.importing.jobs import plan_jobs
from steppe.cli.commands.importing.steps import Action, Step, Write, differing
from steppe.cli.http.client import Document, route
from steppe.model.cluster import ALL_POOL, DEFAULT_NAMESPACE, DEFAULT_POOL
from steppe.model.time import HOUR

_NAMESPACE = ("Name", "Description", "Quota", "Meta", "Capabilities")
_ENTERPRISE = ("NodePoolConfiguration", "VaultConfiguration", "ConsulConfiguration")
_POOL = ("Name", "Description", "Meta", "SchedulerConfiguration")
_POLICY = ("Name", "Description", "Rules", "JobACL")
_STOCK_NAMESPACE = {"Name": DEFAULT_NAMESPACE, "Description": "Default shared namespace"}
_STOCK_IDENTITY_TTL = 24 * HOUR


def make_plan(source: Cluster, target: Cluster) -> list[Step]:
    source_has_acls, target_has_acls = source.has_acls(), target.has_acls()
    namespaces = list(source.listed("/namespaces"))
    names = [each["Name"] for each in namespaces]
    is_exposed = source_has_acls and not target_has_acls
    [region] = target.read("/regions")
    return [
        *_namespaces(namespaces, target),
        *_pools(source, target),
        *(step for name in names for step in _variables(source, target, name, is_exposed)),
        *(_policies(source, target, target_has_acls) if source_has_acls else ()),
        *(step for name in names for step in plan_jobs(source, target, name, region)),
    ]


def _namespaces(namespaces: list[Document], target: Cluster) -> Iterator[Step]:
    for namespace in namespaces:
        wanted, path = _only(namespace, _NAMESPACE), route("namespace", namespace["Name"])
        if _without_blanks(wanted) == _STOCK_NAMESPACE:
            continue
        present = target.read(path)
        if wanted["Name"] == DEFAULT_NAMESPACE and present["ModifyIndex"] == present["CreateIndex"]:
            present = None  # as it was built in, so nobody's work is overwritten
        notes = [f"without its {each}" for each in _ENTERPRISE if namespace.get(each)]
        yield _compared("namespace", wanted["Name"], present, Write(path, wanted), notes)


def _pools(source: Cluster, target: Cluster) -> Iterator[Step]:
    for pool in source.listed("/node/pools"):
        if pool["Name"] not in (ALL_POOL, DEFAULT_POOL):
            write = Write(route("node", "pool", pool["Name"]), _only(pool, _POOL))
            has_ttl = pool.get("NodeIdentityTTL") not in (None, 0, _STOCK_IDENTITY_TTL)
            notes = ["without its node_identity_ttl: nodes have no identities"] * has_ttl
            yield _compared("node pool", pool["Name"], target.read(write.path), write, notes)


def _variables(
    source: Cluster, target: Cluster, namespace: str, is_exposed: bool
) -> Iterator[Step]:
    for stub in source.listed("/vars", namespace=namespace):
        path, name = route("var", *stub["Path"].split("/")), f"{stub['Path']}@{namespace}"
        variable = source.read(path, namespace=namespace)
        if not (variable and variable["Items"]):
            why = "it is only a lock" if variable else "it was deleted meanwhile"
            yield Step(Action.LEFT_OUT, "variable", name, (why,))
            continue
        write = Write(path, {"Items": variable["Items"]}, {"namespace": namespace, "cas": 0})
        notes = ["without its lock: Steppe has none"] * bool(variable.get("Lock"))
        notes += ["the target has no ACLs, so whoever reaches it can read this"] * is_exposed
        yield _compared("variable", name, target.read(path, namespace=namespace), write, notes)


def _policies(source: Cluster, target: Cluster, target_has_acls: bool) -> Iterator[Step]:
    for stub in source.listed("/acl/policies"):
        name, path = stub["Name"], route("acl", "policy", stub["Name"])
        if not target_has_acls:
            why = "the target has no ACLs: set acl { enabled = true } there, and import again"
            yield Step(Action.REFUSED, "ACL policy", name, (why,))
        elif policy := source.read(path):
            write = Write(path, _only(policy, _POLICY))
            yield _compared("ACL policy", name, target.read(path), write, [])
        else:
            yield Step(Action.LEFT_OUT, "ACL policy", name, ("it was deleted meanwhile",))


def _compared(
    kind: str, name: str, present: Document | None, write: Write, notes: list[str]
) -> Step:
    if present is None:
        return Step(Action.COPY, kind, name, tuple(notes), (write,))
    fields = [key for key, value in write.body.items() if not _is_same(key, value, present[key])]
    return differing(kind, name, fields) if fields else Step(Action.SAME, kind, name)


def _only(document: Document, fields: tuple[str, ...]) -> Document:
    return {field: document.get(field) for field in fields}


def _is_same(field: str, one: Any, other: Any) -> bool:
    if field in ("Items", "Meta"):  # where an empty string is a value
        return (one or {}) == (other or {})
    return bool(_without_blanks(one) == _without_blanks(other))


def _without_blanks(value: Any) -> Any:
    """Nomad writes null where Steppe writes an empty list or map."""
    if isinstance(value, dict):
        cleaned = {key: _without_blanks(each) for key, each in value.items()}
        value = {key: each for key, each in cleaned.items() if each is not None}
    return None if value in ("", [], {}) else value
