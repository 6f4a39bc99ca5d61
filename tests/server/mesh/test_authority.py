"""The mesh's CA, on a clock that the test moves. OpenSSL judges what it signs."""

import contextlib
import ssl
import time
from random import Random

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding
from msgspec.structs import replace

from steppe.jobspec.admit import admit
from steppe.jobspec.parse import parse_job
from steppe.mesh.keys import new_key
from steppe.model.allocation import Allocation
from steppe.model.errors import Conflict, Forbidden, Invalid
from steppe.model.node import Node
from steppe.model.time import HOUR, MINUTE, SECOND
from steppe.protocol.lookups import SignCertificate
from steppe.server.mesh.authority import CertificateAuthority
from steppe.server.mesh.settings import MeshSettings
from steppe.server.security.keyring import Keyring
from steppe.state.tables import State
from steppe.state.transaction import Transaction

JOB = """job "shop" {
  meta { tier = "${NOMAD_GROUP_NAME}-gold" }
  group "g" {
    network {
      port "http" {}
    }
    service {
      name     = "%s"
      provider = "nomad"
      port     = "http"
      connect {
        sidecar_service {}
      }
    }
    service {
      name     = "plain"
      provider = "nomad"
    }
    task "t" {
      driver = "raw_exec"
      config { command = "true" }
    }
  }
}"""


class Mesh:
    """A state with one allocation, a1 on n1. It stands in for the store."""

    def __init__(self, name="web", **allocation):
        self.state, self.now = State(), time.time_ns()
        self.keyring = Keyring(self.state, bytes(32))
        self.do(self.keyring.bootstrap)
        self.configure("1h")
        self.converge()
        assert self.authority.policy("default") is None, "nothing needs a CA yet"

        job, _ = admit(parse_job(JOB % name, filename="j"), namespace="default", region="global")
        job = self.put(self.state.job_versions, self.put(self.state.jobs, job))
        self.put(self.state.nodes, Node(id="n1", name="n1", datacenter="dc1"))
        placed = Allocation(
            id="a1", namespace="default", name="shop.g[3]", job_id="shop", task_group="g",
            node_id="n1", job_modify_index=job.job_modify_index,
        )  # fmt: skip
        self.put(self.state.allocations, replace(placed, **allocation))
        self.converge()

    def clock(self):
        return self.now

    def configure(self, ttl):
        self.authority = CertificateAuthority(self, self.keyring, MeshSettings(certificate_ttl=ttl))

    def do(self, work):
        result = work(tx := Transaction(self.state, self.now, Random(0)))
        self.state.index = tx.index
        return result

    def put(self, table, record):
        return self.do(lambda tx: tx.put(table, record))

    def converge(self, after=0):
        self.now += after
        return self.do(lambda tx: self.authority.converge(tx, "CA"))

    def rotate_confirmed(self):
        root = self.do(self.authority.rotate)
        self.do(lambda tx: self.authority.activate(root.id, tx))

    def sign(self, request=None, node="n1", **changes):
        asked = SignCertificate(
            namespace="default",
            alloc_id="a1",
            service_name="web",
            request=new_key().request if request is None else request,
        )
        return self.authority.sign(node, replace(asked, **changes))

    @property
    def policy(self):
        return self.authority.policy("default")

    @property
    def states(self):
        return [each.state for each in self.authority.roots]


@pytest.fixture
def accepts(tmp_path):
    """Whether a peer that has some policy accepts a certificate signed now."""

    def handshake(policy, mesh):
        key, pair = new_key(), tmp_path / "pair.pem"
        pair.write_text(key.private + mesh.sign(key.request).chain)
        server, peer = map(ssl.SSLContext, (ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT))
        server.load_cert_chain(pair)
        peer.check_hostname = False
        peer.verify_flags |= ssl.VERIFY_X509_STRICT
        peer.load_verify_locations(cadata="".join(each.certificate for each in policy.roots))
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        ends = peer.wrap_bio(back, there), server.wrap_bio(there, back, True)
        try:
            for end in ends * 3:
                with contextlib.suppress(ssl.SSLWantReadError):
                    end.do_handshake()
        except ssl.SSLCertVerificationError:
            return False
        return bool(ends[0].getpeercert())

    return handshake


def request_for(key, *extensions):
    draft = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    for extension in extensions:
        draft = draft.add_extension(extension, critical=True)
    digest = None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return draft.sign(key, digest).public_bytes(Encoding.PEM).decode()


def test_a_certificate_takes_only_the_key_from_its_request():
    mesh, key = Mesh(), ec.generate_private_key(ec.SECP256R1())
    domain, stored = mesh.policy.trust_domain, list(mesh.state.mesh_roots)
    other = x509.UniformResourceIdentifier(f"spiffe://{domain}/ns/default/svc/db")
    wishes = x509.SubjectAlternativeName([other]), x509.BasicConstraints(True, None)
    leaf = mesh.sign(request_for(key, *wishes))

    (certificate,) = x509.load_pem_x509_certificates(leaf.chain.encode())
    extension = certificate.extensions.get_extension_for_class
    names = [each.value for each in extension(x509.SubjectAlternativeName).value]
    assert names == [f"spiffe://{domain}/ns/default/svc/web"]
    assert not extension(x509.BasicConstraints).value.ca
    assert certificate.public_key() == key.public_key()
    assert certificate.not_valid_after_utc == leaf.expires_at
    assert 3599 <= (leaf.expires_at - leaf.issued_at).total_seconds() <= 3600
    assert list(mesh.state.mesh_roots) == stored


@pytest.mark.parametrize(
    ("allocation", "asked"),
    [
        ({}, {"node": "n2"}),
        ({}, {"alloc_id": "a2"}),
        ({}, {"namespace": "other"}),
        ({}, {"service_name": "db"}),
        ({}, {"service_name": "plain"}),
        ({}, {"service_name": "*"}),
        ({"client_status": "complete"}, {}),
        ({"client_status": "lost"}, {}),
    ],
    ids=str,
)
def test_a_node_gets_nothing_for_what_is_not_live_on_it(allocation, asked):
    with pytest.raises(Forbidden, match="live on this node"):
        Mesh(**allocation).sign(**asked)


@pytest.mark.parametrize("allocation", [{"desired_status": "stop"}, {"client_status": "unknown"}])
def test_one_that_may_still_be_serving_is_renewed(allocation):
    assert Mesh(**allocation).sign().chain


@pytest.mark.parametrize(
    ("written", "granted", "refused"),
    [
        ("${NOMAD_JOB_NAME}", "shop", "db"),
        ("web-${NOMAD_ALLOC_INDEX}", "web-3", "web-4"),
        ("${NOMAD_META_tier}", "g-gold", "db"),
        ("web-${meta.rack}", "web-r7", "db-r7"),
    ],
)
def test_references_in_a_name(written, granted, refused):
    mesh = Mesh(written)
    assert mesh.sign(service_name=granted).chain
    with pytest.raises(Forbidden):
        mesh.sign(service_name=refused)


def test_unusable_requests_are_refused():
    mesh = Mesh()
    der = x509.load_pem_x509_csr(new_key().request.encode()).public_bytes(Encoding.DER)
    altered = x509.load_der_x509_csr(der[:-1] + bytes([der[-1] ^ 1]))
    for request, cause in {
        "": "not one in PEM",
        "caf\xe9": "not one in PEM",
        request_for(ed25519.Ed25519PrivateKey.generate()): "P-256",
        request_for(ec.generate_private_key(ec.SECP384R1())): "P-256",
        altered.public_bytes(Encoding.PEM).decode(): "not signed by its own key",
    }.items():
        with pytest.raises(Invalid, match=cause):
            mesh.sign(request)


def test_the_stored_key_is_sealed_and_outlasts_a_rotation_of_the_keyring(accepts):
    mesh = Mesh()
    (root,) = mesh.authority.roots
    subject = f"key of mesh root {root.id}"
    secret = mesh.keyring.open(root.key.key_id, root.key.ciphertext, subject)
    assert secret[-100:-70] not in msgspec.msgpack.encode(root)
    mesh.do(mesh.keyring.rotate)
    assert accepts(mesh.policy, mesh)
    assert not accepts(Mesh().policy, mesh)


def test_a_root_is_trusted_before_it_signs_and_until_its_certificates_expire():
    mesh = Mesh()
    old = mesh.policy
    new = mesh.do(mesh.authority.rotate)
    assert [each.id for each in mesh.policy.roots] == [old.active_root_id, new.id]
    with pytest.raises(Conflict, match="still pending"):
        mesh.do(mesh.authority.rotate)

    assert mesh.converge(after=59 * MINUTE) == mesh.now + MINUTE
    last = mesh.sign()
    assert last.root_id == old.active_root_id

    mesh.converge(after=MINUTE)  # no node has confirmed, but all earlier certificates are over
    assert mesh.states == ["retiring", "active"]
    assert mesh.sign().root_id == mesh.policy.active_root_id == new.id
    assert mesh.authority.roots[0].key is None

    mesh.converge(after=HOUR)
    assert mesh.states == ["retiring", "active"]
    mesh.converge(after=2 * SECOND)
    assert mesh.states == ["active"]
    assert mesh.policy.trust_domain == old.trust_domain
    assert mesh.sign().chain.count("BEGIN") == 1


def test_a_peer_that_missed_two_rotations_accepts_the_newest_certificates(accepts):
    mesh = Mesh()
    first = mesh.policy
    mesh.rotate_confirmed()
    second = mesh.policy
    mesh.rotate_confirmed()
    only_newest = replace(mesh.policy, roots=mesh.policy.roots[-1:])
    assert mesh.states == ["retiring", "retiring", "active"]
    assert all(accepts(each, mesh) for each in (first, second, mesh.policy, only_newest))


def test_a_shortened_life_does_not_hasten_the_end_of_an_old_root():
    mesh = Mesh()
    mesh.configure("9h")
    mesh.converge()
    mesh.configure("1m")
    mesh.rotate_confirmed()
    mesh.converge(after=9 * HOUR)
    assert mesh.states == ["retiring", "active"]
    mesh.converge(after=MINUTE)
    assert mesh.states == ["active"]


def test_a_root_is_replaced_long_before_it_expires():
    mesh = Mesh()
    mesh.converge(after=mesh.converge() - mesh.now)
    assert mesh.states == ["active", "pending"]


@pytest.mark.parametrize("ttl", ["1s", "-1h", "9000h", "soon"])
def test_an_unusable_life_is_refused(ttl):
    with pytest.raises(ValueError, match=ttl):
        MeshSettings(certificate_ttl=ttl)
