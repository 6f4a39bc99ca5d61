"""What a node can watch on the servers, for its templates, proxies and DNS listener."""

from typing import TypeAlias

from steppe.model.discovery import ServiceRegistration
from steppe.model.mesh import Leaf, MeshPolicy
from steppe.model.record import Record
from steppe.model.variable import Variable, VariableMetadata


class OfVariables(Record, frozen=True, kw_only=True):
    """The servers answer with what this task may see."""

    namespace: str
    alloc_id: str = ""
    task: str = ""


class ReadVariable(OfVariables, frozen=True, kw_only=True, tag="ReadVariable"):
    path: str


class ListVariables(OfVariables, frozen=True, kw_only=True, tag="ListVariables"):
    prefix: str = ""


class ListInstances(Record, frozen=True, kw_only=True, tag="ListInstances"):
    namespace: str
    service_name: str = ""  # empty for those of every service


class ResolveService(Record, frozen=True, kw_only=True, tag="ResolveService"):
    """A service's instances as DNS asks for them: in lower case, to match any case."""

    namespace: str
    service_name: str


class ReadMeshPolicy(Record, frozen=True, kw_only=True, tag="ReadMeshPolicy"):
    namespace: str  # only the intentions about calls into it are needed


class SignCertificate(Record, frozen=True, kw_only=True, tag="SignCertificate"):
    """Only for a service of an allocation that is on this node and has not ended.

    The request gives the public key and nothing else. A node that is refused asks again.
    """

    namespace: str
    alloc_id: str
    service_name: str  # with its references filled in
    request: str  # PEM


Lookup: TypeAlias = (
    ReadVariable | ListVariables | ListInstances | ResolveService | ReadMeshPolicy | SignCertificate
)


class Watch(Record, frozen=True, kw_only=True, tag="Watch"):
    """The server answers each new lookup at once, and again whenever its answer changes."""

    begin: tuple[Lookup, ...] = ()
    end: tuple[Lookup, ...] = ()


class Found(Record, frozen=True, kw_only=True, tag="Found"):
    """Only the field that suits the lookup is set."""

    lookup: Lookup
    refusal: str = ""
    variable: Variable | None = None
    variables: tuple[VariableMetadata, ...] = ()  # by path
    instances: tuple[ServiceRegistration, ...] = ()  # by ID
    policy: MeshPolicy | None = None
    leaf: Leaf | None = None
