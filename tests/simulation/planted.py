"""Bugs to put into Steppe on purpose, each with the rule by which the simulator catches it."""

import asyncio
from unittest import mock

from msgspec.structs import replace

from steppe.protocol.session import AllocReport
from steppe.scheduler import reconnect
from steppe.server.fleet.handshake import Handshake
from steppe.state.batch import Batch


def replacements_sought_only_among_the_healthy():
    rivals = reconnect.rivals

    def healthy_rivals(returning, slot):
        return [each for each in rivals(returning, slot) if each.client_status == "running"]

    return mock.patch.object(reconnect, "rivals", healthy_rivals)


def survivor_chosen_before_the_node_has_reported():
    admit = Handshake._admit

    async def admit_on_old_news(self, hello):
        presumed = [
            AllocReport(
                id=each.id,
                sequence=each.report_sequence,
                client_status="running",
                task_states=each.task_states,
            )
            for each in self._store.state.allocations_on_node[hello.node.id]
            if each.client_status == "unknown"
        ]
        await admit(self, replace(hello, reports=tuple(presumed)))
        await asyncio.sleep(1)
        await admit(self, hello)

    return mock.patch.object(Handshake, "_admit", admit_on_old_news)


def reply_sent_before_its_commit():
    run = Batch._run_one

    def run_and_reply(self, request):
        outcome = run(self, request)
        if not outcome.error:
            outcome.reply.set_result(outcome.result)
        return outcome

    return mock.patch.object(Batch, "_run_one", run_and_reply)


CAUGHT_BY = {
    replacements_sought_only_among_the_healthy: "one pass leaves one copy",
    survivor_chosen_before_the_node_has_reported: "a dead copy never displaces a live one",
    reply_sent_before_its_commit: "nothing acknowledged is lost",
}
