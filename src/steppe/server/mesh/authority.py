"""The mesh's certificate authority. Roots are stored; the certificates that they sign are not.

A new root is pending until proxies trust it, then active, then retiring until all that it signed
has expired. So a proxy never holds a certificate that a peer would reject.
"""

import uuid
from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from steppe.model.acl import Sealed
from steppe.model.errors import Conflict, Forbidden, Unavailable
from steppe.model.ids import short
from steppe.model.ingress import INGRESS_IDENTITY
from steppe.model.mesh import Leaf, MeshPolicy, ServiceName, StoredRoot, TrustRoot
from steppe.model.time import HOUR, SECOND, Instant, to_datetime
from steppe.protocol.lookups import SignCertificate
from steppe.server.mesh import intentions
from steppe.server.mesh.members import calls_into, members_of
from steppe.server.mesh.settings import MeshSettings
from steppe.server.security.keyring import Keyring
from steppe.state.store import Store
from steppe.state.tables import State
from steppe.state.transaction import Commit, Transaction

if TYPE_CHECKING:  # slow to import, so it waits until the mesh is used
    from steppe.server.mesh.certificates import RootSigner

_ROOT_LIFE = 10 * 8760 * HOUR  # it is replaced halfway through
_WRITING_TIME = 2 * SECOND  # a root goes on signing until its retirement is durable


class CertificateAuthority:
    """Signs services' certificates, and rotates the roots."""

    def __init__(self, store: Store, keyring: Keyring, settings: MeshSettings) -> None:
        self.settings = settings
        self._state, self._clock, self._keyring = store.state, store.clock, keyring

    @property
    def roots(self) -> list[StoredRoot]:
        """All roots, the oldest first."""
        return sorted(self._state.mesh_roots, key=attrgetter("create_index"))

    @property
    def pending(self) -> StoredRoot | None:
        return next((each for each in self._state.mesh_roots if each.state == "pending"), None)

    @property
    def _active(self) -> StoredRoot:
        for root in self._state.mesh_roots:
            if root.state == "active":
                return root
        raise Unavailable("the mesh has no CA yet: it is made for the first job that needs one")

    def policy(self, namespace: str) -> MeshPolicy | None:
        """The roots and intentions that a namespace's proxies need. None until there is a CA."""
        if not self._state.mesh_roots:
            return None
        inbound = sorted(intentions.into(self._state, namespace), key=attrgetter("create_index"))
        return MeshPolicy(
            trust_domain=self._active.trust_domain,
            roots=tuple(TrustRoot(id=each.id, certificate=each.certificate) for each in self.roots),
            active_root_id=self._active.id,
            intentions=tuple(inbound),
            default_action=self.settings.default_intention,
            calls=calls_into(self._state, namespace),
        )

    def sign(self, node_id: str, asked: SignCertificate) -> Leaf:
        from steppe.server.mesh.certificates import Validity

        service, root = self._authorized_service(node_id, asked), self._active
        life = min(self.settings.certificate_life, root.longest_life)
        now = self._clock()
        period = Validity(to_datetime(now), to_datetime(now + life).replace(microsecond=0))
        identity = service.spiffe_id(root.trust_domain)
        certificate = self._signer(root).certify_service(asked.request, identity, period)
        # Add the cross-signed roots, for a peer that has not yet heard of the active one.
        links = (each.endorsement for each in self.roots[:0:-1] if each.state != "pending")
        chain = certificate + "".join(links)
        return Leaf(chain=chain, root_id=root.id, issued_at=period.start, expires_at=period.end)

    def rotate(self, tx: Transaction) -> StoredRoot:
        """Publish a new root as pending.

        It becomes active when all proxies trust it, or at the latest after the lifetime of a
        certificate. By then a proxy that has not heard of it has no valid certificate left.
        """
        if not self._state.mesh_roots:
            return self._create(tx)
        if pending := self.pending:
            raise Conflict(
                f"root {short(pending.id)} is still pending: "
                '"steppe mesh status" shows the proxies that it waits for'
            )
        active = self._active
        root = self._new_root(tx, active.trust_domain, self._signer(active))
        until = tx.now + active.longest_life
        return tx.put(self._state.mesh_roots, replace(root, state="pending", until=until))

    def activate(self, root_id: str, tx: Transaction) -> None:
        """Make the root active and retire the old one, if it is still pending."""
        if (new := self.pending) and new.id == root_id:
            old, table = self._active, self._state.mesh_roots
            last_expiry = tx.now + _WRITING_TIME + old.longest_life
            tx.put(table, replace(old, state="retiring", until=last_expiry, key=None))
            tx.put(table, replace(new, state="active", until=new.create_time + _ROOT_LIFE // 2))

    def converge(self, tx: Transaction, _: object) -> Instant | None:
        table, life = self._state.mesh_roots, self.settings.certificate_life
        if not table:
            if not any(job.uses_mesh for job in self._state.jobs):
                return None
            self._create(tx)
        if (pending := self.pending) and pending.until <= tx.now:
            self.activate(pending.id, tx)
        if self._active.longest_life < life:
            tx.put(table, replace(self._active, longest_life=life))
        if self._active.until <= tx.now and not self.pending:
            self.rotate(tx)
        # Delete the oldest first, since the chain to each root leads through the later ones.
        while (oldest := self.roots[0]).state == "retiring" and oldest.until <= tx.now:
            tx.delete(table, oldest.id)
        return min(each.until for each in table if each.until > tx.now)

    def _create(self, tx: Transaction) -> StoredRoot:
        return tx.put(self._state.mesh_roots, self._new_root(tx, f"{uuid.uuid4()}.steppe"))

    def _new_root(
        self, tx: Transaction, trust_domain: str, predecessor: "RootSigner | None" = None
    ) -> StoredRoot:
        from steppe.server.mesh.certificates import RootSigner, Validity

        signer = RootSigner(root_id := str(uuid.uuid4()))
        period = Validity(to_datetime(tx.now), to_datetime(tx.now + _ROOT_LIFE))
        key_id, ciphertext = self._keyring.seal(signer.secret, _subject(root_id))
        return StoredRoot(
            id=root_id,
            certificate=signer.certify_root(signer, trust_domain, period),
            trust_domain=trust_domain,
            state="active",
            until=tx.now + _ROOT_LIFE // 2,
            key=Sealed(key_id=key_id, ciphertext=ciphertext),
            endorsement=predecessor.certify_root(signer, trust_domain, period)
            if predecessor
            else "",
            longest_life=self.settings.certificate_life,
        )

    def _signer(self, root: StoredRoot) -> "RootSigner":
        from steppe.server.mesh.certificates import RootSigner

        assert root.key
        secret = self._keyring.open(root.key.key_id, root.key.ciphertext, _subject(root.id))
        return RootSigner.load(root.id, secret)

    def _authorized_service(self, node_id: str, asked: SignCertificate) -> ServiceName:
        """The service that the node asks for, if it may have that certificate. Raises Forbidden."""
        allocation = self._state.allocations.get(asked.alloc_id)
        if asked.service_name == INGRESS_IDENTITY.name:
            if not asked.alloc_id and self._state.is_ingress_node(node_id):
                return INGRESS_IDENTITY
        elif allocation and (allocation.node_id, allocation.namespace) == (
            node_id,
            asked.namespace,
        ):
            members = members_of(self._state, allocation)
            if any(each.may_be(asked.service_name) for each in members):
                return ServiceName(namespace=allocation.namespace, name=asked.service_name)
        raise Forbidden(
            f'no certificate for "{asked.service_name}": it is not a service in the mesh '
            f"of an allocation {short(asked.alloc_id)} that is live on this node"
        )


def affected_keys(state: State, commit: Commit) -> list[str]:
    """There is one authority, and so one key."""
    is_used = any(job and job.uses_mesh for _, job in commit.of(state.jobs))
    return ["CA"] if is_used or commit.of(state.mesh_roots) else []


def _subject(root_id: str) -> str:
    return f"key of mesh root {root_id}"
