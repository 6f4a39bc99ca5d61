// The list of nodes.

import { bytes, megahertz, MIB } from "../core/format.js";
import { to } from "../core/links.js";
import { badge, card, code, heading, idLink, inline, link } from "../parts/basics.js";
import { List, statusesIn } from "../parts/list.js";
import { empty } from "../parts/states.js";
import { table } from "../parts/table.js";

const COLUMNS = {
  "Name.name": (node) => link(to.node(node.ID), node.Name),
  ID: (node) => idLink(to.node(node.ID), node.ID),
  Status: nodeBadges,
  Address: (node) => code(node.Address),
  Datacenter: (node) => node.Datacenter,
  Pool: (node) => node.NodePool,
  "CPU.number": (node) => megahertz(node.NodeResources.Cpu.CpuShares),
  "Memory.number": (node) => bytes(node.NodeResources.Memory.MemoryMB * MIB),
  Drivers: (node) => healthyDrivers(node).join(", "),
};

export function nodesPage(page) {
  const list = new List(page, {
    route: "nodes",
    query: { resources: true },
    searched: ["Name", "ID", "Datacenter", "NodePool", "NodeClass"],
    statuses: {
      ...statusesIn("Status", ["ready", "disconnected", "down"]),
      draining: "Drain == true",
      ineligible: 'SchedulingEligibility == "ineligible"',
    },
  });
  const advice = ["Start one with ", code("steppe agent -client -servers=ADDRESS"), "."];
  const byName = (one, other) => one.Name.localeCompare(other.Name, "en", { numeric: true });
  const draw = (nodes) => table(nodes.toSorted(byName), COLUMNS);
  page.live(list, (answer) => [
    heading({ title: "Nodes" }),
    card({}, list.view(answer, draw, empty("No nodes have joined", advice))),
  ]);
}

export function nodeBadges({ Status, Drain, SchedulingEligibility }) {
  const isIneligible = SchedulingEligibility === "ineligible";
  return inline(badge(Status), Drain ? badge("draining") : isIneligible && badge("ineligible"));
}

function healthyDrivers({ Drivers }) {
  return Object.keys(Drivers ?? {}).filter((name) => Drivers[name].Healthy);
}
