"""The sockets on which an agent answers DNS. dnspython is loaded when the first query comes."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import cached_property
from ipaddress import IPv4Network, ip_address
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import psutil

from steppe.base.loops import report_fault
from steppe.discovery.resolvers import Resolvers
from steppe.discovery.settings import DnsSettings

if TYPE_CHECKING:
    from steppe.discovery.responder import Responder
    from steppe.discovery.zone import ServiceLookup

log = logging.getLogger(__name__)

DNS_PORT = 53  # resolv.conf cannot name another port
MOST_QUERIES = 512  # over UDP, under way at once
MOST_CONNECTIONS = 128
LONGEST_QUERY_BYTES = 1232

_IDLE_SECONDS = 10
_ACCEPT_AGAIN_SECONDS = 1
_LOOPBACK = IPv4Network("127.0.0.0/8")
_WILDCARD = "0.0.0.0"
_IP_PKTINFO, _PKTINFO_BYTES = 8, 12  # Python names the option from 3.12 on


class DnsAddress(NamedTuple):
    address: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"{host}:{self.port}"


class DnsListeners:
    """The agent's UDP and TCP DNS sockets: one main address, and port 53 for tasks."""

    def __init__(self, settings: DnsSettings, find_instances: "ServiceLookup") -> None:
        self.settings, self.resolvers = settings, Resolvers(settings.recursors)
        self.main: DnsAddress | None = None  # where the host's own processes can ask
        self._find_instances = find_instances
        self._for_tasks: dict[str, bool] = {}  # by address: whether listening succeeded
        # The subnets that may have queries forwarded.
        self._trusted: dict[DnsAddress, list[IPv4Network]] = {}
        self._sockets = contextlib.ExitStack()
        self._group = asyncio.TaskGroup()
        self._accepting: set[asyncio.Task[None]] = set()
        self._queries: set[asyncio.Task[None]] = set()
        self._connections: dict[asyncio.Task[None], socket.socket] = {}  # the oldest first

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with self._sockets:
            async with self._group:
                yield
                for task in (*self._accepting, *self._queries, *self._connections):
                    task.cancel()

    def listen(self, endpoint: DnsAddress) -> None:
        """Open the main address, which answers only for Steppe's domain. Raises OSError."""
        self._open(endpoint)
        wildcards = {_WILDCARD: "127.0.0.1", "::": "::1"}
        self.main = endpoint._replace(address=wildcards.get(endpoint.address, endpoint.address))

    def listen_for_tasks(self, address: str) -> None:
        """Open port 53 on a host address. Only callers on its subnet get other names forwarded."""
        if self.serves_tasks(address):
            return
        wildcard = DnsAddress(_WILDCARD, DNS_PORT)
        endpoint = wildcard if wildcard in self._trusted else DnsAddress(address, DNS_PORT)
        try:
            network = _network_of(address)
            if endpoint not in self._trusted:
                self._open(endpoint)
        except OSError as error:
            if address not in self._for_tasks:
                log.warning("tasks cannot resolve services through %s: %s", endpoint, error)
            self._for_tasks[address] = False
        else:
            self._trusted[endpoint].append(network)
            self._for_tasks[address] = True

    def serves_tasks(self, address: str) -> bool:
        return self._for_tasks.get(address, False)

    def _open(self, endpoint: DnsAddress) -> None:
        family = socket.AF_INET6 if ":" in endpoint.address else socket.AF_INET
        with contextlib.ExitStack() as opened:
            udp = opened.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            udp.bind(endpoint)
            tcp = opened.enter_context(socket.create_server(endpoint, family=family))
            self._sockets.push(opened.pop_all())
        udp.setblocking(False)
        tcp.setblocking(False)
        udp.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, True)
        trusted = self._trusted[endpoint] = []

        def trusts(peer: Any) -> bool:
            return any(ip_address(peer[0]) in network for network in trusted)

        self._accepting.add(self._group.create_task(self._receive(udp, trusts)))
        self._accepting.add(self._group.create_task(self._accept(tcp, trusts)))

    async def _receive(self, udp: socket.socket, trusts: Callable[[Any], bool]) -> NoReturn:
        while True:
            await _readable(udp)
            try:
                packet, arrival, _, peer = udp.recvmsg(
                    LONGEST_QUERY_BYTES, socket.CMSG_SPACE(_PKTINFO_BYTES)
                )
            except OSError:
                continue
            if len(self._queries) < MOST_QUERIES:
                query = self._spawn(self._reply(packet, _sender(udp, arrival, peer), trusts(peer)))
                self._queries.add(query)
                query.add_done_callback(self._queries.discard)

    async def _reply(self, packet: bytes, send: Callable[[bytes], object], trusted: bool) -> None:
        if reply := await self._responder.respond(packet, over_tcp=False, may_forward=trusted):
            send(reply)

    async def _accept(self, tcp: socket.socket, trusts: Callable[[Any], bool]) -> NoReturn:
        while True:
            await _readable(tcp)
            try:
                connection, peer = tcp.accept()
            except OSError:  # such as when file descriptors run out
                await asyncio.sleep(_ACCEPT_AGAIN_SECONDS)
                continue
            open_ones = [each for each in self._connections if not each.cancelling()]
            if len(open_ones) >= MOST_CONNECTIONS:
                open_ones[0].cancel()  # so that idle ones cannot shut out the rest
            task = self._spawn(self._serve_tcp(connection, trusts(peer)))
            self._connections[task] = connection
            task.add_done_callback(lambda ended: self._connections.pop(ended).close())

    async def _serve_tcp(self, connection: socket.socket, trusted: bool) -> None:
        reader, writer = await asyncio.open_connection(sock=connection, limit=LONGEST_QUERY_BYTES)
        writer.transport.set_write_buffer_limits(0)
        try:
            while True:
                async with asyncio.timeout(_IDLE_SECONDS):
                    length = int.from_bytes(await reader.readexactly(2))
                    if length > LONGEST_QUERY_BYTES:
                        return
                    packet = await reader.readexactly(length)
                    reply = await self._responder.respond(
                        packet, over_tcp=True, may_forward=trusted
                    )
                    if not reply:
                        return
                    writer.write(len(reply).to_bytes(2) + reply)
                    await writer.drain()
                await asyncio.sleep(0)  # queries sent back to back must not hold the event loop
        finally:
            writer.transport.abort()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._group.create_task(_contained(work))
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it begins
        return task

    @cached_property
    def _responder(self) -> "Responder":
        from steppe.discovery.responder import Responder
        from steppe.discovery.zone import Zone

        zone = Zone(self.settings.zone, self.settings.ttl_seconds, self._find_instances)
        return Responder(
            zone, lambda: [DnsAddress(each, DNS_PORT) for each in self.resolvers.of_host().servers]
        )


async def _contained(work: Coroutine[Any, Any, None]) -> None:
    """Run one query's or connection's work, so that its errors cannot stop the listener."""
    try:
        await work
    except (OSError, EOFError):
        pass  # the client has hung up, or is too slow
    except Exception as error:
        report_fault("answering a DNS query", error)


def _sender(
    udp: socket.socket, arrival: list[tuple[int, int, bytes]], peer: Any
) -> Callable[[bytes], object]:
    """A function that replies from the address that was queried: clients accept no other."""
    source = [(level, kind, bytes(4) + info[4:]) for level, kind, info in arrival]
    return lambda reply: udp.sendmsg([reply], source, 0, peer)


async def _readable(sock: socket.socket) -> None:
    """Wait for the socket.

    It always yields to the event loop, so floods cannot starve heartbeats.
    """
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sock.fileno())


def _network_of(address: str) -> IPv4Network:
    if ip_address(address).is_loopback:
        return _LOOPBACK
    for entries in psutil.net_if_addrs().values():
        for entry in entries:
            if entry.address == address and entry.family == socket.AF_INET:
                return IPv4Network(f"{address}/{entry.netmask}", strict=False)
    raise OSError("the host has no such IPv4 address")
