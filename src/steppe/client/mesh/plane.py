"""The built-in mesh as a control plane for the `Sidecar` step."""

import asyncio
from typing import NoReturn

from msgspec.structs import replace

from steppe.client.decisions.connect import Member
from steppe.client.decisions.records import ProxyState
from steppe.client.mesh.directory import ProxyDirectory
from steppe.client.mesh.keeper import Keeper
from steppe.client.mesh.learner import Learner
from steppe.client.mesh.plans import plan_for
from steppe.client.steps.site import Site
from steppe.drivers.concurrency import first
from steppe.mesh.plan import Knowledge
from steppe.mesh.xds.files import Door

ENVOY_VERSION = "1.40.2"

_QUIET_SECONDS = 3


class BuiltInPlane:
    async def envoy_version(self, site: Site) -> str:
        return ENVOY_VERSION

    async def bootstrap(self, site: Site, member: Member) -> bytes:
        """Needs no server if an earlier launch since the boot has heard from one."""
        ledger = site.ledger
        plan = plan_for(member, ledger.progress.loopback)
        if plan.unused and not site.record.proxy:
            site.tell("Mesh", f"The built-in mesh has no use for {', '.join(plan.unused)}")
        state = ProxyState(service_id=member.id, since=ledger.now())
        if plan.public:
            state = replace(state, address=member.inbound.address, port=member.inbound.port)
        ledger.record_task(site.name, replace(site.record, proxy=state))
        directory = ProxyDirectory(site, plan)
        directory.close_to_others()
        with ledger.node.lookups.interest() as interest:
            learner = Learner(site, plan, interest, directory.recall())
            known = await first(_until_known(learner), _explain_wait(site, learner))
        directory.write(known, Door())
        await ledger.node.store.durable()  # an agent that takes the launch back needs its state
        return directory.bootstrap(member.id)

    async def attend(self, site: Site, member: Member) -> None:
        plan = plan_for(member, site.ledger.progress.loopback)
        directory = ProxyDirectory(site, plan)
        with site.ledger.node.lookups.interest() as interest:
            learner = Learner(site, plan, interest, directory.recall())
            await Keeper(site, plan, directory, learner).run()


async def _until_known(learner: Learner) -> Knowledge:
    while not (known := learner.learn()):
        await learner.until_news()
    return known


async def _explain_wait(site: Site, learner: Learner) -> NoReturn:
    told = ""
    while True:
        await asyncio.sleep(_QUIET_SECONDS)
        if (cause := learner.refusal or "no server has answered") != told:
            site.tell("Mesh", f"Waiting for a certificate: {cause}")
            told = cause
