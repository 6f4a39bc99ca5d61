"""That the work was really done, by the nodes' account and by the server's."""

from collections import Counter

import msgspec

from benchmarks.fleet.machines import TASK


class Failed(Exception):
    pass


class _Stub(msgspec.Struct, rename="pascal"):
    id: str = msgspec.field(name="ID")
    node_id: str = msgspec.field(name="NodeID")
    desired_status: str
    client_status: str


def require(holds, complaint):
    if not holds:
        raise Failed(complaint)


def each_runs_once(fleet, jobs, slots):
    """`jobs` gives each one's count."""
    wanted = {f"{job}.{TASK}[{index}]" for job, count in jobs.items() for index in range(count)}
    copies = Counter(name for node in fleet.nodes for name in node.running.values())
    require(copies.keys() == wanted, f"{len(copies.keys() ^ wanted)} slots are empty or unwanted")
    require(copies.total() == len(wanted), f"{copies.total() - len(wanted)} copies too many run")
    require(fleet.fullest <= slots, f"a node with room for {slots} was given {fleet.fullest}")


def whereabouts(fleet):
    """Nodes' IDs, by those of the allocations that they run."""
    return {alloc_id: node.fingerprint.id for node in fleet.nodes for alloc_id in node.running}


async def server_agrees(api, jobs, expected):
    """It wants just the allocations of `expected`, on those nodes, and knows that they run."""
    count = 0
    for job in jobs:
        for each in await api.get(f"/v1/job/{job}/allocations", list[_Stub]):
            if each.desired_status == "run":
                count += 1
                agrees = (each.node_id, each.client_status) == (expected.get(each.id), "running")
                require(agrees, f"the nodes do not bear out the server's {each}")
    require(count == len(expected), f"the server has {count} allocations of {len(expected)}")


async def wrongly_lost(api, cut_off):
    """Nothing but a change of status writes a simulated node's record a second time."""
    excused = {node.fingerprint.id for node in cut_off}
    stubs = await api.get("/v1/nodes")
    return sum(
        each["Status"] != "ready"
        or (each["ModifyIndex"] != each["CreateIndex"] and each["ID"] not in excused)
        for each in stubs
    )
