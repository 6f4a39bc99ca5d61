"""Every step, in the order in which they prepare a task."""

from steppe.client.context.engine import EngineIsUp
from steppe.client.context.hooks import Hooks
from steppe.client.integrations.artifact.hook import Artifacts
from steppe.client.integrations.consul.control_plane import ConsulControlPlane
from steppe.client.integrations.consul.native import NativeService
from steppe.client.integrations.consul.script_checks import ConsulEvents, ScriptChecks
from steppe.client.integrations.consul.sockets import ConsulSockets
from steppe.client.integrations.consul.token import ConsulToken
from steppe.client.integrations.credentials.hook import CredentialsHook, TaskApi
from steppe.client.integrations.disk.hook import InheritedDisk
from steppe.client.integrations.dns.hook import Resolver
from steppe.client.integrations.mesh.built_in import BuiltInControlPlane
from steppe.client.integrations.mesh.loopback import UpstreamAddress
from steppe.client.integrations.mesh.sidecar import Sidecar
from steppe.client.integrations.network.hooks import GroupNetwork, JoinNetwork
from steppe.client.integrations.services.hooks import Checks, ServiceVariables
from steppe.client.integrations.template.hook import Templates
from steppe.client.integrations.volumes.hook import Volumes
from steppe.client.runner.hooks import (
    AllocationDirectory,
    DriverConfig,
    Environment,
    PayloadFile,
    TaskDirectory,
)
from steppe.client.runner.script_lint import ScriptFlaws

STANDARD_STEPS = Hooks(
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
        CredentialsHook(),
        ConsulToken(),
        Environment(),
        JoinNetwork(),
        Resolver(),
        NativeService(),
        Volumes(),
        PayloadFile(),
        Artifacts(),
        Templates(),
        ServiceVariables(),
        ScriptChecks(),
        Sidecar({"built-in": BuiltInControlPlane(), "consul": ConsulControlPlane()}),
        DriverConfig(),
        ScriptFlaws(),
    ),
)
