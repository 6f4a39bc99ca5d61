"""Answering nodes' lookups of services, variables, volumes and mesh policy."""

import hashlib
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeAlias

import msgspec

from steppe.model.discovery import ServiceRegistration
from steppe.model.errors import SteppeError
from steppe.model.variable import Variable
from steppe.model.volume import VolumeKey
from steppe.protocol.lookups import (
    ClaimVolume,
    Found,
    ListInstances,
    ListVariables,
    Lookup,
    NamespacedLookup,
    ReadHosts,
    ReadMeshPolicy,
    ReadRoutes,
    ReadVariable,
    ReadZone,
    ResolveService,
    SignCertificate,
)
from steppe.server import variables
from steppe.server.ingress.keys import credentials
from steppe.server.ingress.routes import changes_routes, route_table
from steppe.server.mesh.authority import CertificateAuthority
from steppe.server.mesh.members import members_of
from steppe.server.security.access import AccessResolver
from steppe.server.security.keyring import Keyring, UnreadableSecret
from steppe.server.storage import claims
from steppe.state.store import Store
from steppe.state.table import Table
from steppe.state.transaction import Commit

log = logging.getLogger(__name__)

Watcher: TypeAlias = Callable[[Lookup], None]  # called when the lookup's answer may have changed


class LookupWatches:
    """Computes each answer once for all nodes that watch it, and tells them when it may change."""

    def __init__(
        self,
        store: Store,
        keyring: Keyring,
        access: AccessResolver,
        authority: CertificateAuthority,
    ) -> None:
        self._access, self._authority = access, authority
        self._state, self._keyring = store.state, keyring
        self._watchers: dict[Lookup, dict[Watcher, None]] = {}
        self._families: dict[Hashable, dict[Lookup, None]] = {}  # see `_family_of`
        self._answers: dict[Lookup, Found] = {}
        self._zone: tuple[str, tuple[ServiceRegistration, ...]] | None = None  # with its digest
        state = store.state
        of_mesh = state.mesh_roots, state.intentions, state.allocations
        tables: tuple[Table[Any, Any], ...]
        tables = state.variables, state.registrations, state.policies, *of_mesh
        tables += state.csi_volumes, state.attachments, state.nodes
        tables += state.ingress_hosts, state.jobs, state.histories
        store.subscribe(self._on_commit, *tables, resync=self._invalidate_all)

    def begin(self, lookup: Lookup, watcher: Watcher) -> None:
        self._watchers.setdefault(lookup, {})[watcher] = None
        self._families.setdefault(_family_of(lookup), {})[lookup] = None
        watcher(lookup)

    def end(self, lookup: Lookup, watcher: Watcher) -> None:
        watchers = self._watchers.get(lookup, {})
        watchers.pop(watcher, None)
        if not watchers and self._watchers.pop(lookup, None) is not None:
            self._answers.pop(lookup, None)
            del self._families[family := _family_of(lookup)][lookup]
            if not self._families[family]:
                del self._families[family]

    def answer(self, lookup: Lookup) -> Found:
        found = self._answers.get(lookup) or self._look_up(lookup)
        if lookup in self._watchers:
            self._answers[lookup] = found
        return found

    def certify(self, node_id: str, lookup: SignCertificate) -> Found:
        """Sign a mesh certificate. Unlike other answers, this one depends on the node that asks."""
        try:
            return Found(lookup=lookup, leaf=self._authority.sign(node_id, lookup))
        except SteppeError as error:
            log.warning("node %s: %s", node_id, error)
            return Found(lookup=lookup, refusal=str(error))

    def claim(self, node_id: str, lookup: ClaimVolume) -> Found:
        """A volume's secrets go only to the node of an allocation that has it."""
        user = self._state.allocations.get(lookup.alloc_id)
        if not user or user.node_id != node_id:
            return Found(lookup=lookup, refusal="the allocation is not on this node")
        return claims.answer(self._state, self._keyring, lookup)

    def for_ingress(self, node_id: str, lookup: ReadRoutes | ReadHosts) -> Found:
        """A refusal leaves the node with what it has, which is best while state is lost too."""
        if not self._state.is_ingress_node(node_id) or self._state.loss:
            return Found(lookup=lookup, refusal=self._state.loss or "it is not an ingress node")
        try:
            return self.answer(lookup)
        except UnreadableSecret as error:
            log.error("%s", error)
            return Found(lookup=lookup, refusal=str(error))

    def _look_up(self, lookup: Lookup) -> Found:
        if isinstance(lookup, ReadRoutes):
            return Found(lookup=lookup, routes=route_table(self._state))
        if isinstance(lookup, ReadHosts):
            return Found(lookup=lookup, hosts=credentials(self._state, self._keyring))
        if isinstance(lookup, ReadZone):
            digest, zone = self._zone = self._zone or self._read_zone()
            is_known = digest == lookup.known_digest
            return Found(lookup=lookup, digest=digest, instances=() if is_known else zone)
        return self._in_namespace(lookup)

    def _in_namespace(self, lookup: NamespacedLookup) -> Found:
        state, namespace = self._state, lookup.namespace
        match lookup:
            case ReadVariable(path=path):
                return Found(lookup=lookup, variable=self._variable(namespace, path))
            case ListVariables(prefix=prefix):
                listed = variables.list_under(state, namespace, prefix)
                return Found(lookup=lookup, variables=tuple(listed))
            case ReadMeshPolicy():
                return Found(lookup=lookup, policy=self._authority.policy(namespace))
            case SignCertificate() | ClaimVolume():
                return Found(lookup=lookup, refusal="it is only for the node that asks")
            case ResolveService(service_name=name):
                instances = self._access.for_dns(namespace, name)
            case ListInstances(service_name=""):
                of_service = state.instances_of_service
                keys = [key for key in of_service.groups() if key[0] == namespace]
                instances = [each for key in keys for each in of_service[key]]
            case ListInstances(service_name=name):
                instances = list(state.instances_of_service[namespace, name])
        return Found(lookup=lookup, instances=tuple(sorted(instances, key=lambda each: each.id)))

    def _read_zone(self) -> tuple[str, tuple[ServiceRegistration, ...]]:
        registrations = self._state.registrations
        names = {(each.namespace.lower(), each.service_name.lower()) for each in registrations}
        visible = (each for name in names for each in self._access.for_dns(*name))
        zone = tuple(sorted(visible, key=lambda each: each.id))
        return hashlib.sha256(msgspec.msgpack.encode(zone)).hexdigest(), zone

    def _variable(self, namespace: str, path: str) -> Variable | None:
        try:
            return variables.read(self._state, self._keyring, namespace, path)
        except UnreadableSecret as error:  # templates that need it wait, but the session goes on
            log.error("%s", error)
            return None

    def _on_commit(self, commit: Commit) -> None:
        if any((commit.of(self._state.registrations), commit.of(self._state.policies))):
            self._zone = None
            self._invalidate(self._watched(ReadZone))
        for volume in dict.fromkeys(self._affected_volumes(commit)):
            self._invalidate(self._watched(volume))
        if any((commit.of(self._state.ingress_hosts), commit.of(self._state.histories))):
            self._invalidate([ReadHosts(), ReadRoutes()])
        elif ReadRoutes() in self._watchers and changes_routes(self._state, commit):
            self._invalidate([ReadRoutes()])
        self._invalidate(dict.fromkeys(self._affected(commit)))

    def _watched(self, family: Hashable) -> list[Lookup]:
        return list(self._families.get(family, ()))

    def _affected_volumes(self, commit: Commit) -> Iterator[VolumeKey]:
        yield from (old.key for old, new in commit.of(self._state.csi_volumes) if old and not new)
        yield from claims.affected_keys(self._state, commit)

    def _invalidate_all(self) -> None:
        self._zone = None
        # A certificate does not follow the state, and answering again would sign a new one.
        self._invalidate([each for each in self._watchers if not isinstance(each, SignCertificate)])

    def _invalidate(self, lookups: Iterable[Lookup]) -> None:
        for lookup in lookups:
            self._answers.pop(lookup, None)
            for watcher in self._watchers.get(lookup, ()):
                watcher(lookup)

    def _affected(self, commit: Commit) -> list[Lookup]:
        affected: list[Lookup] = []
        if commit.of(self._state.policies):
            affected += self._watched(ResolveService)
        if any((commit.of(self._state.mesh_roots), commit.of(self._state.intentions))):
            affected += self._watched(ReadMeshPolicy)
        if self._state.mesh_roots:
            affected += self._policies_without_new_calls(commit)
        for change in commit.of(self._state.registrations):
            for instance in filter(None, change):
                namespace, name = instance.namespace.lower(), instance.service_name.lower()
                affected.append(ResolveService(namespace=namespace, service_name=name))
                names = instance.service_name, ""
                affected += [
                    ListInstances(namespace=instance.namespace, service_name=each) for each in names
                ]
        for old, new in commit.of(self._state.variables):
            if variable := new or old:
                namespace, path = variable.namespace, variable.path
                affected.append(ReadVariable(namespace=namespace, path=path))
                if ListVariables in self._families:
                    prefixes = (path[:length] for length in range(len(path) + 1))
                    affected += [ListVariables(namespace=namespace, prefix=e) for e in prefixes]
        return affected

    def _policies_without_new_calls(self, commit: Commit) -> Iterator[Lookup]:
        placed = (new for old, new in commit.of(self._state.allocations) if new and not old)
        members = (member for each in placed for member in members_of(self._state, each))
        for call in dict.fromkeys(call for member in members for call in member.calls):
            lookup = ReadMeshPolicy(namespace=call.destination.namespace)
            found = self._answers.get(lookup)
            if not (found and found.policy and call in found.policy.calls):
                yield lookup


def _family_of(lookup: Lookup) -> Hashable:
    """What the lookups that one change affects together have in common: a volume, or a type."""
    return (lookup.namespace, lookup.volume_id) if isinstance(lookup, ClaimVolume) else type(lookup)
