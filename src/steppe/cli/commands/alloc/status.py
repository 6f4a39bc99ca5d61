"""`alloc status`."""

from steppe.cli.commands.alloc.target import tasks_of
from steppe.cli.flags import api_command, argument, output_flags, switch, ui_flag
from steppe.cli.http.client import ApiClient, ApiError, Document, route
from steppe.cli.http.lookup import ALLOCATION, find
from steppe.cli.show import tables
from steppe.cli.show.output import Printer, echo, echo_err, pairs, section, short_id, table
from steppe.cli.show.units import MEBIBYTE, age, size, timestamp

_CHECK_FIELDS = "Service", "Task", "Check", "Mode", "Status"


@api_command()
@argument("allocation", required=False)
@switch("short", "Show only each task's last event.", to="brief")
@switch("stats", "Show each task's use of resources in detail.")
@output_flags
@ui_flag("allocation")
def status(
    client: ApiClient, allocation: str | None, brief: bool, stats: bool, printer: Printer
) -> None:
    """Show an allocation and its tasks, or list all allocations."""
    if allocation is None:
        tables.show_list(
            client, printer, "/allocations", tables.allocations, "No allocations placed"
        )
    else:
        show(client, printer, allocation, brief=brief, stats=stats)


def show(
    client: ApiClient, printer: Printer, prefix: str, *, brief: bool = False, stats: bool = False
) -> None:
    allocation = find(client, ALLOCATION, prefix)
    if printer.emit(allocation):
        return
    echo(pairs(_details(allocation, printer.verbose)))
    if ports := allocation["AllocatedResources"]["Shared"]["Ports"]:
        section("Allocation Addresses", table("Label|Address", map(_port_row, ports)))
    if results := _checks(client, allocation):
        rows = ([each[key] for key in _CHECK_FIELDS] for each in results)
        section("Service Checks", table("Service|Task|Name|Mode|Status", rows, "(group)"))
    states = allocation["TaskStates"] or {}
    if brief:
        rows = (_brief_row(name, state) for name, state in sorted(states.items()))
        section("Tasks", table("Name|State|Last Event|Time", rows))
        return
    usage = _fetch_stats(client, allocation)
    for task in tasks_of(allocation):
        if state := states.get(task["Name"]):
            used = usage.get(task["Name"], {}).get("ResourceUsage")
            _show_task(allocation, task, state, used, stats)
    if printer.verbose and (scores := (allocation["Metrics"] or {}).get("ScoreMetaData")):
        rows = ([each["NodeID"], f"{each['NormScore']:.3g}"] for each in scores)
        section("Placement Metrics", table("Node|Final Score", rows))


def _details(allocation: Document, verbose: bool) -> dict[str, object]:
    def related(field: str) -> str | None:
        return short_id(allocation.get(field), verbose) or None

    rollout = allocation.get("DeploymentStatus") or {}
    health = {True: "healthy", False: "unhealthy", None: "unset"}[rollout.get("Healthy")]
    return {
        "ID": allocation["ID"],
        "Eval ID": related("EvalID"),
        "Name": allocation["Name"],
        "Node ID": related("NodeID"),
        "Node Name": allocation["NodeName"],
        "Job ID": allocation["JobID"],
        "Job Version": tables.job_version(allocation),
        "Client Status": allocation["ClientStatus"],
        "Client Description": allocation.get("ClientDescription", ""),
        "Desired Status": allocation["DesiredStatus"],
        "Desired Description": allocation.get("DesiredDescription", ""),
        "Created": age(allocation["CreateTime"], verbose),
        "Modified": age(allocation["ModifyTime"], verbose),
        "Deployment ID": related("DeploymentID"),
        "Deployment Health": health if related("DeploymentID") else None,
        "Canary": rollout.get("Canary") or None,
        "Previous Alloc ID": related("PreviousAllocation"),
        "Replacement Alloc ID": related("NextAllocation"),
        "Follow-up Eval ID": related("FollowupEvalID"),
        "Preempted By": related("PreemptedByAllocation"),
    }


def _port_row(port: Document) -> list[object]:
    host = f"[{port['HostIP']}]" if ":" in port["HostIP"] else port["HostIP"]
    inside = f" -> {port['To']}" if port.get("To", 0) > 0 else ""
    return [port["Label"], f"{host}:{port['Value']}{inside}"]


def _brief_row(name: str, state: Document) -> list[object]:
    last = (state["Events"] or [{}])[-1]
    return [name, state["State"], last.get("Type"), timestamp(last.get("Time"))]


def _checks(client: ApiClient, allocation: Document) -> list[Document]:
    groups = allocation["Job"]["TaskGroups"]
    group = next(each for each in groups if each["Name"] == allocation["TaskGroup"])
    services = (each for owner in (group, *group["Tasks"]) for each in owner["Services"] or ())
    is_checked = any(each["Provider"] == "nomad" and each["Checks"] for each in services)
    if not is_checked or allocation["ClientStatus"] not in ("pending", "running"):
        return []
    try:
        return list(client.get(route("client", "allocation", allocation["ID"], "checks")).values())
    except ApiError as error:
        echo_err(f"The results of the checks are not known: {error}")
        return []


def _fetch_stats(client: ApiClient, allocation: Document) -> Document:
    """The resource usage of each task, by name."""
    if allocation["ClientStatus"] != "running":
        return {}
    try:
        return client.get(route("client", "allocation", allocation["ID"], "stats"))["Tasks"] or {}
    except ApiError as error:
        echo_err(f"The tasks' use of resources is not known: {error}")
        return {}


def _show_task(
    allocation: Document, task: Document, state: Document, used: Document | None, stats: bool
) -> None:
    hook = task["Lifecycle"]
    role = f" ({hook['Hook']}{' sidecar' if hook['Sidecar'] else ''})" if hook else ""
    section(f'Task "{task["Name"]}"{role} is "{state["State"]}"', "Task Resources:")
    echo(_resources(allocation, task["Name"], used))
    if stats and used:
        memory, cpu = used["MemoryStats"], used["CpuStats"]
        amounts = {name: size(memory[name]) for name in ("RSS", "Cache", "Swap", "Usage")}
        shares = {name: f"{cpu[name]:.2f}%" for name in ("Percent", "UserMode", "SystemMode")}
        echo(f"\nMemory Stats:\n{pairs(amounts)}\n\nCPU Stats:\n{pairs(shares)}")
    history = {
        "Started At": timestamp(state["StartedAt"]) or "N/A",
        "Finished At": timestamp(state["FinishedAt"]) or "N/A",
        "Total Restarts": state["Restarts"],
        "Last Restart": timestamp(state["LastRestart"]) or "N/A",
    }
    echo(f"\nTask Events:\n{pairs(history)}")
    events = reversed(state["Events"] or ())
    rows = ([timestamp(each["Time"]), each["Type"], each["DisplayMessage"]] for each in events)
    echo(f"\nRecent Events:\n{table('Time|Type|Description', rows)}")


def _resources(allocation: Document, task: str, used: Document | None) -> str:
    held = allocation["AllocatedResources"]
    cpu = f"{held['Tasks'][task]['Cpu']['CpuShares']} MHz"
    memory = size(held["Tasks"][task]["Memory"]["MemoryMB"] * MEBIBYTE)
    if used:
        cpu = f"{used['CpuStats']['TotalTicks']:.0f}/{cpu}"
        memory = f"{size(used['MemoryStats']['RSS'] or used['MemoryStats']['Usage'])}/{memory}"
    if most := held["Tasks"][task]["Memory"]["MemoryMaxMB"]:
        memory += f" (max {size(most * MEBIBYTE) if most > 0 else 'unlimited'})"
    return table("CPU|Memory|Disk", [[cpu, memory, size(held["Shared"]["DiskMB"] * MEBIBYTE)]])
