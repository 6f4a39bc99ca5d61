"""Consul as the control plane of a proxy."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from steppe.client.consul import access
from steppe.client.consul.access import consul_of
from steppe.client.decisions.connect import Member
from steppe.client.decisions.consul_connect import config_entry, proxy_id
from steppe.client.node import Node
from steppe.client.steps.site import Site
from steppe.consul.config_entries import write_config_entry
from steppe.consul.profile import read_profile
from steppe.mesh.consul_program import find_consul, generate_bootstrap
from steppe.mesh.images import newest_envoy
from steppe.model.errors import Unavailable

_PATIENCE_SECONDS = 60  # then the restart policy takes over
_FIRST_PAUSE_SECONDS = 0.05
_LAST_PAUSE_SECONDS = 2
_SILENT_SECONDS = 1  # a wait as short as the usual race is worth no event


class ConsulPlane:
    async def envoy_version(self, site: Site) -> str:
        try:
            profile = await read_profile(consul_of(site.ledger.node).api)
        except Unavailable as error:
            raise Unavailable(f"cannot ask which Envoy to run: {error}") from None
        return newest_envoy(profile.envoys)

    async def bootstrap(self, site: Site, member: Member) -> bytes:
        program = find_consul(site.ledger.node.machine.env)
        return await _patiently(site, partial(_bootstrap, site, member, program))

    async def attend(self, site: Site, member: Member) -> None:
        """A job that is reverted launches nothing, yet takes its gateway's entry back."""
        ledger = site.ledger
        while config_entry(member):
            job = ledger.orders.job
            await _write_entry(site, member)
            await ledger.until(partial(_has_new_job, site, job.submit_time))


def _has_new_job(site: Site, submitted: int) -> bool:
    return site.ledger.orders.job.submit_time != submitted


async def _patiently(site: Site, attempt: Callable[[], Awaitable[bytes]]) -> bytes:
    """The service is being registered meanwhile, and Consul itself may be starting."""
    pause, cause, told = _FIRST_PAUSE_SECONDS, "`consul connect envoy` did not finish", ""
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while True:
                try:
                    return await attempt()
                except Unavailable as error:
                    cause = str(error)
                if pause > _SILENT_SECONDS and cause != told:
                    site.tell("Connect", f"Waiting for Envoy's bootstrap: {cause}")
                    told = cause
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LAST_PAUSE_SECONDS)
    except TimeoutError:
        raise Unavailable(f"no bootstrap for Envoy within {_PATIENCE_SECONDS} s: {cause}") from None


async def _bootstrap(site: Site, member: Member, program: str) -> bytes:
    ledger, consul = site.ledger, consul_of(site.ledger.node)
    listed = await consul.api.request(
        "GET", f"agent/service/{proxy_id(member)}", may_be_absent=True
    )
    if not listed.is_found:
        reason = ledger.progress.unregistered.get(member.id) or consul.trouble(member.id)
        raise Unavailable(f'Consul does not have service "{member.name}": {reason or "not yet"}')
    await _write_entry(site, member)
    token = await access.issue_token(site, member)
    return await generate_bootstrap(program, _flags(site, member), _variables(ledger.node, token))


async def _write_entry(site: Site, member: Member) -> None:
    if entry := config_entry(member):
        ledger = site.ledger
        await write_config_entry(consul_of(ledger.node).api, entry, ledger.orders.job.submit_time)


def _flags(site: Site, member: Member) -> list[str]:
    direct = access.grpc_address(site.ledger.node)
    return [
        *("-grpc-addr", access.address_for(site, direct, access.GRPC_SOCKET)),
        *("-admin-bind", member.admin_address),
        *("-address", member.ready_address),
        *("-proxy-id", proxy_id(member)),
        *(() if member.kind == "proxy" else ("-gateway", str(member.kind))),
    ]


def _variables(node: Node, token: str) -> dict[str, str]:
    """None of the agent's own CONSUL_* is passed on: its token would end up in the bootstrap."""
    settings = consul_of(node).settings
    inherited = {k: text for k, text in node.machine.env.items() if not k.startswith("CONSUL_")}
    ours = {
        "CONSUL_HTTP_ADDR": settings.place,
        "CONSUL_HTTP_AUTH": settings.auth,
        "CONSUL_HTTP_TOKEN": token,
        "CONSUL_GRPC_CACERT": settings.grpc_ca_file,
    }
    tls = access.tls_variables(settings) | access.tls_files(settings)
    return inherited | {name: text for name, text in ours.items() if text} | tls
