"""Every step, in the order in which they prepare a task."""

from steppe.client.consul.plane import ConsulPlane
from steppe.client.mesh.loopback import UpstreamAddress
from steppe.client.mesh.plane import BuiltInPlane
from steppe.client.steps.artifacts import Artifacts
from steppe.client.steps.basic import (
    AllocationDirectory,
    DispatchPayload,
    DriverConfig,
    Environment,
    TaskDirectory,
)
from steppe.client.steps.consul import ConsulEvents, ScriptChecks
from steppe.client.steps.consul_sockets import ConsulSockets
from steppe.client.steps.consul_token import ConsulToken
from steppe.client.steps.credentials import Credentials, TaskApi
from steppe.client.steps.disk import InheritedDisk
from steppe.client.steps.engine import EngineIsUp
from steppe.client.steps.native import NativeService
from steppe.client.steps.network import GroupNetwork, JoinNetwork
from steppe.client.steps.resolver import Resolver
from steppe.client.steps.scripts import ScriptFlaws
from steppe.client.steps.services import Checks, ServiceVariables
from steppe.client.steps.sidecar import Sidecar
from steppe.client.steps.step import Steps
from steppe.client.steps.templates import Templates
from steppe.client.steps.volumes import Volumes

STANDARD_STEPS = Steps(
    group=(
        AllocationDirectory(),
        InheritedDisk(),
        GroupNetwork(),
        UpstreamAddress(),
        ConsulSockets(),
        Checks(),
        ConsulEvents(),
    ),
    task=(
        EngineIsUp(),
        TaskDirectory(),
        TaskApi(),
        Credentials(),
        ConsulToken(),
        Environment(),
        JoinNetwork(),
        Resolver(),
        NativeService(),
        Volumes(),
        DispatchPayload(),
        Artifacts(),
        Templates(),
        ServiceVariables(),
        ScriptChecks(),
        Sidecar({"built-in": BuiltInPlane(), "consul": ConsulPlane()}),
        DriverConfig(),
        ScriptFlaws(),
    ),
)
