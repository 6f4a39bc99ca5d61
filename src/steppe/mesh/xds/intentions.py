"""Translates intentions into Envoy RBAC rules, which identify a caller by its certificate."""

from pathlib import PurePath

from steppe.mesh.plan import AppProtocol
from steppe.mesh.xds.parts import INTENTIONS, Document, source, type_url, typed
from steppe.model.mesh import ANY, MeshPolicy, ServiceName, intentions_for

_EVERYONE = ServiceName(namespace=ANY, name=ANY)


def rbac_filter(protocol: AppProtocol, directory: PurePath) -> Document:
    """The filter that applies the rules: to each connection for TCP, or else to each request."""
    discovery = {
        "config_source": source(directory, INTENTIONS),
        "type_urls": [type_url(_kind(protocol))],
    }
    return {"name": INTENTIONS, "config_discovery": discovery}


def rules(policy: MeshPolicy, service: ServiceName, protocol: AppProtocol) -> Document:
    """The RBAC config. It is unordered, so each allow rule excludes the denials that outrank it."""
    ranked = [(each.source, each.action) for each in intentions_for(policy.intentions, service)]
    denied: list[ServiceName] = []
    allowed: Document = {}
    for caller, action in (*ranked, (_EVERYONE, policy.default_action)):
        if action == "deny":
            denied.append(caller)
            continue
        overlapping = (each for each in denied if caller.covers(each) or each.covers(caller))
        exceptions = [{"not_id": _principal(each, policy.trust_domain)} for each in overlapping]
        principal = {"and_ids": {"ids": [_principal(caller, policy.trust_domain), *exceptions]}}
        allowed[str(len(allowed))] = {"permissions": [{"any": True}], "principals": [principal]}
    config = typed(_kind(protocol), rules={"action": "ALLOW", "policies": allowed})
    if protocol == "tcp":
        config["stat_prefix"] = INTENTIONS
    return typed("config.core.v3.TypedExtensionConfig", name=INTENTIONS, typed_config=config)


def _kind(protocol: AppProtocol) -> str:
    return f"extensions.filters.{'network' if protocol == 'tcp' else 'http'}.rbac.v3.RBAC"


def _principal(caller: ServiceName, trust_domain: str) -> Document:
    if caller.namespace == ANY:
        return {"any": True}
    if caller.name == ANY:
        name = {"prefix": ServiceName(namespace=caller.namespace, name="").spiffe_id(trust_domain)}
    else:
        name = {"exact": caller.spiffe_id(trust_domain)}
    return {"authenticated": {"principal_name": name}}
