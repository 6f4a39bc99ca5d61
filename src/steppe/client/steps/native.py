"""What a task needs that speaks to Consul's mesh by itself, with no proxy."""

import asyncio
import contextlib
from pathlib import Path

from msgspec.structs import replace

from steppe.client.consul import access
from steppe.client.consul.access import HTTP_SOCKET, TOKEN_FILE, consul_of
from steppe.client.decisions import connect
from steppe.client.mesh.control_plane import group_variables, write_secret
from steppe.client.steps.site import Site
from steppe.client.steps.step import TaskStep
from steppe.drivers.driver import LaunchSpec
from steppe.mesh.relay import UNIX, url_of
from steppe.model.errors import Invalid, Refusal, Unavailable
from steppe.model.proxies import NATIVE_KIND, is_built_in
from steppe.model.service import Service

_COPIES = {
    "CONSUL_CACERT": "consul_ca_file.pem",
    "CONSUL_CLIENT_CERT": "consul_cert_file.pem",
    "CONSUL_CLIENT_KEY": "consul_key_file.pem",
}
_LONGEST_TOKEN = 1 << 10


class NativeService(TaskStep):
    """A variable that the task sets itself is left as it is."""

    async def prepare(self, site: Site, spec: LaunchSpec) -> None:
        if not (service := _service(site)):
            return
        ledger = site.ledger
        if is_built_in(service, ledger.node.fingerprint.attributes):
            raise Invalid("a native service needs Consul, which this node does without")
        member = connect.member(ledger.orders, service, group_variables(ledger))
        await access.issue_token(site, member)
        for name, source in _shared_files(site).items():
            write_secret(site, _COPIES[name], await asyncio.to_thread(_read, source))

    def contribute(self, site: Site, spec: LaunchSpec) -> LaunchSpec:
        if not _service(site):
            return spec
        settings = consul_of(site.ledger.node).settings
        address = access.address_for(site, settings.place, HTTP_SOCKET)
        env = {"CONSUL_HTTP_ADDR": address} | access.tls_variables(settings)
        if settings.uses_tls and address.startswith(UNIX):  # a path is in no certificate
            env.setdefault("CONSUL_TLS_SERVER_NAME", url_of(settings.url).host or "")
        secrets = site.driver.seen_by_task(spec.directories).secrets
        env |= {name: str(secrets / _COPIES[name]) for name in _shared_files(site)}
        return replace(spec, env=env | _token(site) | spec.env)


def _service(site: Site) -> Service | None:
    natives = (it for it in site.ledger.orders.group.services if it.connect and it.connect.native)
    return next((it for it in natives if site.task.kind == f"{NATIVE_KIND}:{it.name}"), None)


def _shared_files(site: Site) -> dict[str, str]:
    settings = consul_of(site.ledger.node).settings
    return access.tls_files(settings) if settings.share_ssl else {}


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Unavailable(f"cannot share {path} with the task: {error.strerror}") from None


def _token(site: Site) -> dict[str, str]:
    directories, path = site.ledger.node.machine.directories, f"{site.name}/secrets/{TOKEN_FILE}"
    with contextlib.suppress(Refusal):  # there is none without ACLs
        token = directories.read(site.ledger.id, path, _LONGEST_TOKEN)
        return {"CONSUL_HTTP_TOKEN": token.decode(errors="replace")}
    return {}
