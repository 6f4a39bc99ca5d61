"""Plans an import by comparing the source with the target, in dependency order."""

from collections.abc import Iterator
from typing import Any

from steppe.cli.commands.importing.clusters import ClusterReader
from steppe.cli.commands.importing.identities import DefaultIdentities
from steppe.cli.commands.importing.items import ApiWrite, ImportAction, ImportItem, differing
from steppe.cli.commands.importing.jobs import plan_jobs
from steppe.cli.http.client import Document, route
from steppe.model.cluster import ALL_POOL, DEFAULT_NAMESPACE, DEFAULT_POOL
from steppe.model.time import HOUR

_NAMESPACE = ("Name", "Description", "Quota", "Meta", "Capabilities")
_ENTERPRISE = ("NodePoolConfiguration", "VaultConfiguration", "ConsulConfiguration")
_POOL = ("Name", "Description", "Meta", "SchedulerConfiguration")
_POLICY = ("Name", "Description", "Rules", "JobACL")
_STOCK_NAMESPACE = {"Name": DEFAULT_NAMESPACE, "Description": "Default shared namespace"}
_STOCK_IDENTITY_TTL = 24 * HOUR


def make_plan(source: ClusterReader, target: ClusterReader) -> list[ImportItem]:
    source_has_acls, target_has_acls = source.has_acls(), target.has_acls()
    namespaces = list(source.list_all("/namespaces"))
    names = [each["Name"] for each in namespaces]
    is_exposed = source_has_acls and not target_has_acls
    [region] = target.read("/regions")
    defaults = DefaultIdentities(source.read("/agent/self")["config"])
    return [
        *_namespaces(namespaces, target),
        *_pools(source, target),
        *(item for name in names for item in _variables(source, target, name, is_exposed)),
        *(_policies(source, target, target_has_acls) if source_has_acls else ()),
        *(item for name in names for item in plan_jobs(source, target, name, region, defaults)),
    ]


def _namespaces(namespaces: list[Document], target: ClusterReader) -> Iterator[ImportItem]:
    for namespace in namespaces:
        wanted, path = _only(namespace, _NAMESPACE), route("namespace", namespace["Name"])
        if _without_blanks(wanted) == _STOCK_NAMESPACE:
            continue
        present = target.read(path)
        if wanted["Name"] == DEFAULT_NAMESPACE and present["ModifyIndex"] == present["CreateIndex"]:
            present = None  # the built-in namespace was never edited, so it can be overwritten
        notes = [f"without its {each}" for each in _ENTERPRISE if namespace.get(each)]
        yield _compared("namespace", wanted["Name"], present, ApiWrite(path, wanted), notes)


def _pools(source: ClusterReader, target: ClusterReader) -> Iterator[ImportItem]:
    for pool in source.list_all("/node/pools"):
        if pool["Name"] not in (ALL_POOL, DEFAULT_POOL):
            write = ApiWrite(route("node", "pool", pool["Name"]), _only(pool, _POOL))
            has_ttl = pool.get("NodeIdentityTTL") not in (None, 0, _STOCK_IDENTITY_TTL)
            notes = ["without its node_identity_ttl: nodes have no identities"] * has_ttl
            yield _compared("node pool", pool["Name"], target.read(write.path), write, notes)


def _variables(
    source: ClusterReader, target: ClusterReader, namespace: str, is_exposed: bool
) -> Iterator[ImportItem]:
    for stub in source.list_all("/vars", namespace=namespace):
        path, name = route("var", *stub["Path"].split("/")), f"{stub['Path']}@{namespace}"
        variable = source.read(path, namespace=namespace)
        if not (variable and variable["Items"]):
            why = "it is only a lock" if variable else "it was deleted meanwhile"
            yield ImportItem(ImportAction.LEFT_OUT, "variable", name, (why,))
            continue
        write = ApiWrite(path, {"Items": variable["Items"]}, {"namespace": namespace, "cas": 0})
        notes = ["without its lock, which is held in Nomad"] * bool(variable.get("Lock"))
        notes += ["the target has no ACLs, so whoever reaches it can read this"] * is_exposed
        yield _compared("variable", name, target.read(path, namespace=namespace), write, notes)


def _policies(
    source: ClusterReader, target: ClusterReader, target_has_acls: bool
) -> Iterator[ImportItem]:
    for stub in source.list_all("/acl/policies"):
        name, path = stub["Name"], route("acl", "policy", stub["Name"])
        if not target_has_acls:
            why = "the target has no ACLs: set acl { enabled = true } there, and import again"
            yield ImportItem(ImportAction.REFUSED, "ACL policy", name, (why,))
        elif policy := source.read(path):
            write = ApiWrite(path, _only(policy, _POLICY))
            yield _compared("ACL policy", name, target.read(path), write, [])
        else:
            yield ImportItem(
                ImportAction.LEFT_OUT, "ACL policy", name, ("it was deleted meanwhile",)
            )


def _compared(
    kind: str, name: str, present: Document | None, write: ApiWrite, notes: list[str]
) -> ImportItem:
    if present is None:
        return ImportItem(ImportAction.COPY, kind, name, tuple(notes), (write,))
    fields = [key for key, value in write.body.items() if not _is_same(key, value, present[key])]
    return differing(kind, name, fields) if fields else ImportItem(ImportAction.SAME, kind, name)


def _only(document: Document, fields: tuple[str, ...]) -> Document:
    return {field: document.get(field) for field in fields}


def _is_same(field: str, one: Any, other: Any) -> bool:
    if field in ("Items", "Meta"):  # where an empty string is a value
        return (one or {}) == (other or {})
    return bool(_without_blanks(one) == _without_blanks(other))


def _without_blanks(value: Any) -> Any:
    """Drop empty values, for comparing: Nomad writes null where Steppe writes [] or {}."""
    if isinstance(value, dict):
        cleaned = {key: _without_blanks(each) for key, each in value.items()}
        value = {key: each for key, each in cleaned.items() if each is not None}
    return None if value in ("", [], {}) else value
