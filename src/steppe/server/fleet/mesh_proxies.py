"""Asking nodes for the status of their proxies, and activating a new root once all trust it."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NoReturn

from steppe.model.errors import SteppeError, Unavailable
from steppe.model.mesh import ProxyStatus
from steppe.protocol.calls import Failure, ProxiesRead, ReadProxies
from steppe.protocol.channel import ChannelClosed
from steppe.server.fleet.sessions import SessionRegistry
from steppe.server.mesh.authority import CertificateAuthority
from steppe.server.mesh.members import MeshMember, all_members
from steppe.state.store import Store

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 3
_POLL_SECONDS = 1, 30  # at first, and at the most


async def proxy_statuses(
    sessions: SessionRegistry, members: Iterable[MeshMember]
) -> list[ProxyStatus]:
    """The status of each member's proxy. The nodes are asked concurrently."""
    by_node: dict[str, list[MeshMember]] = defaultdict(list)
    for member in members:
        by_node[member.allocation.node_id].append(member)
    answers = await asyncio.gather(*(_of_node(sessions, each) for each in by_node.values()))
    return [status for answer in answers for status in answer]


async def keep_activating(
    store: Store, authority: CertificateAuthority, sessions: SessionRegistry
) -> NoReturn:
    while True:
        await store.wait_for([store.state.mesh_roots], lambda: authority.pending is not None)
        root = authority.pending
        assert root
        await _activate_once_trusted(root.id, store, authority, sessions)


async def _activate_once_trusted(
    root_id: str, store: Store, authority: CertificateAuthority, sessions: SessionRegistry
) -> None:
    def is_over() -> bool:
        return not authority.pending or authority.pending.id != root_id

    pause, longest_pause = _POLL_SECONDS
    while not is_over():
        try:
            statuses = await proxy_statuses(sessions, all_members(store.state))
            if not any(holds_up(root_id, each) for each in statuses):
                await store.transact(partial(authority.activate, root_id))
        except Unavailable as error:
            log.warning("the mesh's new root must wait: %s", error)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await store.wait_for([store.state.mesh_roots], is_over)
        pause = min(pause + 1, longest_pause)


def holds_up(root_id: str, proxy: ProxyStatus) -> bool:
    """Whether the proxy has yet to trust the root. One that is down gets it before it starts."""
    return proxy.state != "down" and root_id not in proxy.trusted_root_ids


async def _of_node(sessions: SessionRegistry, members: Sequence[MeshMember]) -> list[ProxyStatus]:
    try:
        answer = await _ask(sessions, members)
    except SteppeError as error:
        return [_unreported(each, str(error)) for each in members]
    heard = {(each.alloc_id, each.task): each for each in answer.proxies}
    return [heard.get((each.allocation.id, each.task)) or _unreported(each) for each in members]


async def _ask(sessions: SessionRegistry, members: Sequence[MeshMember]) -> ProxiesRead:
    first = members[0].allocation
    call = ReadProxies(alloc_ids=tuple(dict.fromkeys(each.allocation.id for each in members)))
    answer = None
    with contextlib.suppress(TimeoutError, ChannelClosed):
        async with asyncio.timeout(_ANSWER_SECONDS), sessions.call(first.node_id, call) as channel:
            answer = await channel.receive()
    if isinstance(answer, Failure):
        raise answer.refusal()
    if not isinstance(answer, ProxiesRead):
        raise Unavailable(f"node {first.node_name} did not answer in {_ANSWER_SECONDS} seconds")
    return answer


def _unreported(member: MeshMember, why_unreachable: str = "") -> ProxyStatus:
    allocation = member.allocation
    return ProxyStatus(
        alloc_id=allocation.id,
        node_id=allocation.node_id,
        job_id=allocation.job_id,
        task=member.task,
        service=member.name,
        kind="ingress" if member.is_ingress else "sidecar",
        state="unreachable" if why_unreachable else "down",
        problem=why_unreachable or "its node has not started it",
    )
