// An allocation at a glance: where it is and why, what it uses, and what its tasks have done.

import { get, path } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { counted, dateAndTime, MIB } from "../../core/format.js";
import { to } from "../../core/links.js";
import * as ui from "../../parts/basics.js";
import { Usage } from "../../parts/chart.js";
import {
  addressLink,
  Checks,
  consulInstances,
  declaredServices,
  ingressProxies,
  servicesCard,
} from "../../parts/services.js";
import { table } from "../../parts/table.js";

export function overviewTab(page, id) {
  let usage, isRunning;
  const checks = new Checks(page);
  const proxiesFor = ingressProxies(page);
  const load = async (allocation) => {
    isRunning = allocation.ClientStatus === "running";
    usage ??= new Usage(page, async () => (isRunning ? measure(id) : null));
    const groups = allocation.Job?.TaskGroups.filter((each) => each.Name === allocation.TaskGroup);
    const declared = declaredServices(groups ?? []);
    checks.of(declared, isRunning ? [id] : []);
    const isRegistered = declared.some((each) => each.Provider === "nomad");
    const registered = isRegistered ? await get(path`allocation/${id}/services`) : [];
    return { declared, instances: [...registered, ...consulInstances(declared, [allocation])] };
  };
  const view = (allocation, { declared, instances }) => [
    ui.card({}, details(allocation)),
    checks.view(),
    servicesCard(declared, instances, { proxies: proxiesFor(declared, allocation.Namespace) }),
    allocation.ClientStatus === "running" && usage.view(share(allocation)),
    h("div.columns", reasons(allocation), ports(allocation)),
    Object.entries(allocation.TaskStates ?? {}).map(([name, state]) => task(id, name, state)),
  ];
  return { label: "Overview", load, view };
}

async function measure(id) {
  const { CpuStats, MemoryStats } = (await get(path`client/allocation/${id}/stats`)).ResourceUsage;
  return { cpu: CpuStats.TotalTicks, memory: MemoryStats.RSS || MemoryStats.Usage };
}

function share({ Resources }) {
  return { cpu: Resources.CPU, memory: Resources.MemoryMB * MIB };
}

function details(allocation) {
  const other = (place, id) => id && ui.idLink(place(id), id);
  return ui.facts({
    ID: ui.code(allocation.ID),
    Namespace: allocation.Namespace,
    Node: ui.link(to.node(allocation.NodeID), allocation.NodeName),
    "Job version": allocation.JobVersion,
    Created: ui.when(allocation.CreateTime),
    Deployment: other(to.deployment, allocation.DeploymentID),
    Evaluation: other(to.evaluation, allocation.EvalID),
    Replaces: other(to.allocation, allocation.PreviousAllocation),
    "Replaced by": other(to.allocation, allocation.NextAllocation),
  });
}

function reasons({ Decisions }) {
  const told = ui.sentences((Decisions ?? []).map((each) => each.Reason));
  return ui.card({ title: "Why it is here" }, h("div.stack", told));
}

function ports({ AllocatedResources }) {
  const all = AllocatedResources.Shared.Ports ?? [];
  const columns = {
    Port: (port) => port.Label,
    Address: (port) => addressLink(port.HostIP, port.Value),
    "Mapped to": (port) => (port.To > 0 ? port.To : ui.muted("–")),
  };
  return (
    all.length > 0 &&
    ui.card(
      { title: "Ports" },
      table(all, columns, (port) => port.Label),
    )
  );
}

function task(id, name, { State, Failed, Restarts, Events }) {
  const exit = Events?.findLast((event) => event.Type === "Terminated");
  const actions = [
    Restarts > 0 && ui.muted(counted(Restarts, "restart")),
    exit && ui.muted(`last exit code ${exit.ExitCode}`),
    ui.badge(Failed ? "failed" : State),
    ui.linkButton("Logs", to.logs(id, name), { kind: "small" }),
  ];
  const columns = {
    "Time.tight": (event) => dateAndTime(event.Time),
    "Event.tight": (event) => event.Type,
    "Description.prose": (event) => event.DisplayMessage,
  };
  const events = table((Events ?? []).toReversed(), columns, (event) => event.Time);
  return ui.card({ title: `Task ${name}`, actions }, events);
}
