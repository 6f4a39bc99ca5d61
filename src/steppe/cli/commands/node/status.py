"""`node status`."""

from collections.abc import Sequence

from steppe.cli.flags import api_command, argument, output_flags, paging_flags, switch, ui_flag
from steppe.cli.http.client import ApiClient, ApiError, Document, route
from steppe.cli.http.lookup import NODE, find, find_node
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, echo, echo_err, pairs, section, sorted_pairs, table
from steppe.cli.show.units import MEBIBYTE, duration, size, timestamp


@api_command()
@argument("prefix", required=False, metavar="[NODE]")
@switch("self", "The agent's own node.", to="is_self")
@switch("short", "Leave out events and resources.", to="brief")
@switch("stats", "Show the use of each processor and disk.")
@switch("allocs", "In the list, count running allocations.")
@switch("os", "In the list, show the operating system.")
@switch("quiet", "List only IDs.")
@paging_flags
@output_flags
@ui_flag("prefix")
def status(
    client: ApiClient, prefix: str | None, is_self: bool, brief: bool, stats: bool, allocs: bool,
    os: bool, quiet: bool, page: Document, printer: Printer,
) -> None:  # fmt: skip
    if prefix is not None or is_self:
        _show(client, printer, find_node(client, prefix, is_self), brief, stats)
        return

    def row(node: Document, verbose: bool) -> dict[str, object]:
        running = _running(_allocations(client, node)) if allocs else None
        return tables.node_row(node, verbose) | {
            "OS": node["Attributes"].get("os.name", "") if os else None,
            "Running Allocs": None if running is None else len(running),
        }

    def layout(nodes: Sequence[Document], verbose: bool) -> str:
        if quiet:
            return "\n".join(node["ID"] for node in nodes)
        return tables.columns(row(node, verbose) for node in nodes)

    nothing = "" if quiet else "No nodes registered"
    tables.show_list(client, printer, "/nodes", layout, nothing, os=os or None, **page)


def show(client: ApiClient, printer: Printer, prefix: str) -> None:
    _show(client, printer, find(client, NODE, prefix), brief=False, stats=False)


def _show(client: ApiClient, printer: Printer, node: Document, brief: bool, stats: bool) -> None:
    if printer.emit(node):
        return
    allocations = _allocations(client, node)
    host = None if brief else _fetch_stats(client, node)
    echo(pairs(_details(node, host, printer.verbose)))
    if not brief:
        section("Node Events", _events(node))
        section("Allocated Resources", _allocated(node, allocations))
    if host:
        section("Host Resource Utilization", _utilization(node, host))
    if host and stats:
        _show_stats(host)
    listing = tables.allocations(allocations, printer.verbose) if allocations else ""
    section("Allocations", listing or "No allocations placed")
    if printer.verbose:
        section("Drivers", _drivers(node))
        section("Attributes", sorted_pairs(node["Attributes"]))
        section("Meta", sorted_pairs(node["Meta"]))


def _allocations(client: ApiClient, node: Document) -> list[Document]:
    found: list[Document] = client.scoped("*").get(route("node", node["ID"], "allocations"))
    return found


def _running(allocations: Sequence[Document]) -> list[Document]:
    return [each for each in allocations if each["ClientStatus"] == "running"]


def _fetch_stats(client: ApiClient, node: Document) -> Document | None:
    if node["Status"] != "ready":
        return None
    try:
        host: Document = client.get("/client/stats", node_id=node["ID"])
    except ApiError as error:
        echo_err(f"The node's use of resources is not known: {error}")
        return None
    return host


def _details(node: Document, host: Document | None, verbose: bool) -> dict[str, object]:
    drivers, attributes = sorted((node["Drivers"] or {}).items()), node["Attributes"] or {}
    return {
        "ID": node["ID"],
        "Name": node["Name"],
        "Node Pool": node["NodePool"],
        "Class": node["NodeClass"],
        "DC": node["Datacenter"],
        "Drain": _drain(node["DrainStrategy"]),
        "Eligibility": node["SchedulingEligibility"],
        "Status": node["Status"],
        "Status Description": node["StatusDescription"] or None,
        "Uptime": duration(host["Uptime"]) if host else None,
        "Host Volumes": ",".join(sorted(node["HostVolumes"] or {})) or None,
        "Driver Status": ",".join(
            name if driver["Healthy"] else f"{name} (unhealthy)"
            for name, driver in drivers
            if driver["Detected"]
        ),
        "Consul": attributes.get("consul.problem") or attributes.get("consul.version"),
        "Address": node["HTTPAddr"] if verbose else None,
    }


def _drain(strategy: Document | None) -> str:
    if not strategy:
        return "false"
    deadline = timestamp(strategy["ForceDeadline"]) or "no"
    ignoring = "; ignoring system jobs" if strategy["IgnoreSystemJobs"] else ""
    return (
        f"true; {'force drain' if strategy['Deadline'] < 0 else f'{deadline} deadline'}{ignoring}"
    )


def _events(node: Document) -> str:
    events = reversed(node["Events"] or ())
    rows = ([timestamp(each["Timestamp"]), each["Subsystem"], each["Message"]] for each in events)
    return table("Time|Subsystem|Message", rows)


def _drivers(node: Document) -> str:
    rows = (
        [name, driver["Detected"], driver["Healthy"], driver["HealthDescription"]]
        for name, driver in sorted((node["Drivers"] or {}).items())
    )
    return table("Driver|Detected|Healthy|Message", rows)


def _allocated(node: Document, allocations: Sequence[Document]) -> str:
    held = [
        each["Resources"]
        for each in allocations
        if each["DesiredStatus"] == "run" and each["ClientStatus"] in ("pending", "running")
    ]

    def share(part: str, field: str, asked: str) -> tuple[int, int]:
        usable = node["NodeResources"][part][field] - node["ReservedResources"][part][field]
        return sum(each[asked] for each in held), usable

    cpu = "{}/{} MHz".format(*share("Cpu", "CpuShares", "CPU"))
    sizes = (share("Memory", "MemoryMB", "MemoryMB"), share("Disk", "DiskMB", "DiskMB"))
    memory, disk = ("/".join(size(count * MEBIBYTE) for count in pair) for pair in sizes)
    return table("CPU|Memory|Disk", [[cpu, memory, disk]])


def _utilization(node: Document, host: Document) -> str:
    memory, disk = host["Memory"], host["AllocDirStats"]
    row = [
        f"{host['CPUTicksConsumed']:.0f}/{node['NodeResources']['Cpu']['CpuShares']} MHz",
        f"{size(memory['Used'])}/{size(memory['Total'])}",
        f"{size(disk['Used'])}/{size(disk['Size'])}",
    ]
    return table("CPU|Memory|Disk", [row])


def _show_stats(host: Document) -> None:
    modes = ("User", "System", "Idle")
    cpus = ([each["CPU"], *(f"{each[mode]:.2f}%" for mode in modes)] for each in host["CPU"])
    section("CPU Stats", table("CPU|User|System|Idle", cpus))
    amounts = ("Total", "Available", "Used", "Free")
    section("Memory Stats", pairs({name: size(host["Memory"][name]) for name in amounts}))
    disks = (
        [
            each["Device"],
            each["Mountpoint"],
            *(size(each[n]) for n in ("Size", "Used", "Available")),
        ]
        for each in host["DiskStats"] or ()
    )
    section("Disk Stats", table("Device|MountPoint|Size|Used|Available", disks))
