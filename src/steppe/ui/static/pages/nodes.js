// The list of nodes.

import { h } from "../core/dom.js";
import { bytes, megahertz, MIB, percent } from "../core/format.js";
import { to } from "../core/links.js";
import { badge, bar, card, code, heading, inline, link } from "../parts/basics.js";
import { List, statusesIn } from "../parts/list.js";
import { empty } from "../parts/states.js";
import { table } from "../parts/table.js";

const HEALTHS = ["down", "disconnected", "full", "draining", "ineligible", "ready"];
const ORDERS = {
  name: ["By name", { sort: "name" }],
  health: ["Worst first", { sort: "health" }],
  datacenter: ["By datacenter", { sort: "datacenter" }],
  pool: ["By pool", { sort: "pool" }],
};

export function nodesPage(page) {
  const list = new List(page, {
    route: "nodes/health",
    searched: ["Name", "ID", "Datacenter", "NodePool", "NodeClass"],
    statusName: "Health",
    statuses: statusesIn("Health", HEALTHS),
    orders: ORDERS,
  });
  const advice = ["Start one with ", code("steppe agent -client -servers=ADDRESS"), "."];
  page.live(list, (answer) => [
    heading({ title: "Nodes" }),
    card({}, list.view(answer, nodeTable, empty("No nodes have joined", advice))),
  ]);
}

/** For rows of `nodes/health`. */
export function nodeTable(nodes, { isBrief } = {}) {
  const memory = (megabytes) => bytes(megabytes * MIB);
  return table(nodes, {
    "Health.tight": (node) => badge(node.Health),
    "Name.subject": ({ ID, Name, Cause }) => [
      link(to.node(ID), Name),
      Cause && h("p.cause", Cause),
    ],
    "CPU reserved": (node) => reserved(node.AllocatedCPU, node.CPU, megahertz),
    "Memory reserved": (node) => reserved(node.AllocatedMemoryMB, node.MemoryMB, memory),
    "Address.optional": !isBrief && ((node) => code(node.HTTPAddr.replace(/:\d+$/, ""))),
    "Datacenter.optional": (node) => node.Datacenter,
    "Pool.optional": (node) => node.NodePool,
    "Drivers.optional": !isBrief && ((node) => node.Drivers.join(", ")),
  });
}

function reserved(amount, whole, unit) {
  const title = `${unit(amount)} of ${unit(whole)}`;
  const share = percent(amount / Math.max(whole, 1));
  return h("div.metered.short", { title }, bar([["busy", amount]], whole, title), share);
}

export function nodeBadges({ Status, Drain, SchedulingEligibility }) {
  const isIneligible = SchedulingEligibility === "ineligible";
  return inline(badge(Status), Drain ? badge("draining") : isIneligible && badge("ineligible"));
}
