"""Answers one DNS query: from Steppe's zone, or by forwarding it to the host's resolvers."""

import asyncio
from collections.abc import Callable, Sequence

import dns.asyncquery
import dns.exception
import dns.message
from dns.flags import Flag
from dns.message import Message
from dns.opcode import Opcode
from dns.rcode import Rcode
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from steppe.discovery.zone import Zone
from steppe.model.errors import Unavailable

MOST_INSTANCES = 1000  # in one answer
MOST_FORWARDS = 128  # under way at once

_PLAIN_BYTES, _EDNS_BYTES, _TCP_BYTES = 512, 1232, 65535
_SMALLEST_RECORD_BYTES = 16
_UPSTREAM_SECONDS = 2
_TRANSFERS = RdataType.AXFR, RdataType.IXFR


class Responder:
    def __init__(self, zone: Zone, upstreams: Callable[[], Sequence[tuple[str, int]]]) -> None:
        self._zone, self._upstreams = zone, upstreams
        self._forwards = asyncio.Semaphore(MOST_FORWARDS)

    async def respond(self, packet: bytes, *, over_tcp: bool, may_forward: bool) -> bytes | None:
        """The encoded reply. None for a non-query, since answering one would enable reflection."""
        try:
            query = dns.message.from_wire(packet)
        except (dns.exception.DNSException, ValueError):
            return None
        if query.flags & Flag.QR:
            return None
        room = _TCP_BYTES if over_tcp else min(max(query.payload, _PLAIN_BYTES), _EDNS_BYTES)
        reply = dns.message.make_response(query, may_forward, _EDNS_BYTES, pad=0)
        if rcode := _error_code(query):
            reply.set_rcode(rcode)
            reply.question = query.question[:1]
        elif query.question[0].name.is_subdomain(self._zone.origin):
            await self._answer(reply, room)
            if may_forward:
                await self._follow_alias(reply)
        elif not may_forward:
            reply.set_rcode(Rcode.REFUSED)
        elif forwarded := await self._forward(query, over_tcp=over_tcp):
            reply = forwarded
        else:
            reply.set_rcode(Rcode.SERVFAIL)
        return reply.to_wire(max_size=room, prefer_truncation=True, want_shuffle=False)

    async def _answer(self, reply: Message, room: int) -> None:
        (question,) = reply.question
        most = min(MOST_INSTANCES, room // _SMALLEST_RECORD_BYTES)  # more than fit, so TC is set
        try:
            records = await self._zone.look_up(question.name, question.rdtype, most)
        except Unavailable:
            reply.set_rcode(Rcode.SERVFAIL)
            return
        reply.flags |= Flag.AA
        if records is None:
            reply.set_rcode(Rcode.NXDOMAIN)
        else:
            reply.answer, reply.additional = list(records.answer), list(records.additional)
        if not reply.answer:
            reply.authority = [self._zone.authority]

    async def _follow_alias(self, reply: Message) -> None:
        """Resolve a CNAME answer and append the result. A task's stub resolver does not."""
        kind = reply.question[0].rdtype
        if reply.answer and reply.answer[0].rdtype == RdataType.CNAME != kind:
            query = dns.message.make_query(reply.answer[0][0].target, kind, payload=_EDNS_BYTES)
            if found := await self._forward(query, over_tcp=False):
                reply.answer += found.answer

    async def _forward(self, query: Message, *, over_tcp: bool) -> Message | None:
        if self._forwards.locked():
            return None
        ask = dns.asyncquery.tcp if over_tcp else dns.asyncquery.udp
        async with self._forwards:
            for address, port in self._upstreams():
                try:
                    reply = await ask(query, address, _UPSTREAM_SECONDS, port)
                except (dns.exception.DNSException, OSError, EOFError, ValueError):
                    continue
                if reply.rcode() not in (Rcode.SERVFAIL, Rcode.REFUSED):
                    return reply
        return None


def _error_code(query: Message) -> Rcode | None:
    if query.opcode() != Opcode.QUERY:
        return Rcode.NOTIMP
    if query.edns > 0:
        return Rcode.BADVERS
    if len(query.question) != 1:
        return Rcode.FORMERR
    (question,) = query.question
    if question.rdclass != RdataClass.IN or question.rdtype in _TRANSFERS:
        return Rcode.REFUSED
    return None
