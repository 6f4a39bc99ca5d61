// One node.

import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { dateAndTime, MIB } from "../core/format.js";
import { allocationList, allocationTable } from "../parts/allocation-list.js";
import { badge, button, card, code, facts, heading, link, note, when } from "../parts/basics.js";
import { Usage } from "../parts/chart.js";
import { empty, emptyList } from "../parts/states.js";
import { pairsTable, table } from "../parts/table.js";
import { editMeta, nodeActions, removeMeta, stranded } from "./node-actions.js";
import { nodeBadges } from "./nodes.js";

export function nodePage(page, id) {
  const list = allocationList(page, path`node/${id}/allocations`, {}, 15);
  let usage, isReady;
  const load = async (answer) => {
    const node = await get(path`node/${id}`);
    isReady = node.Status === "ready";
    usage ??= new Usage(page, async () => (isReady ? measure(id) : null));
    const wasDrained = node.LastDrain && node.SchedulingEligibility === "ineligible";
    const unplaced = wasDrained ? (await get(path`node/${id}/drain`)).Unplaced : [];
    return { answer, node, unplaced };
  };
  const draw = (all) => allocationTable(all, { withJob: true, withNode: false });
  const nothing = emptyList("No allocations", "An eligible node gets them when a job fits it.");
  page.live({ watch: list.watch, load }, ({ answer, node, unplaced }) => [
    heading({
      trail: [link("/ui/clients", "Nodes")],
      title: node.Name,
      badges: nodeBadges(node),
      actions: nodeActions(node),
    }),
    warning(node),
    stranded("This work had to leave, and has found no other node:", unplaced),
    card({}, details(node)),
    node.Status === "ready" && usage.view(capacity(node)),
    h("div.columns", metadata(node), drivers(node)),
    card({ title: "Allocations" }, list.view(answer, draw, nothing)),
    events(node),
    card(
      { key: "attributes" },
      h("details", h("summary", "Attributes"), pairsTable(node.Attributes)),
    ),
  ]);
}

async function measure(id) {
  const { CPUTicksConsumed, Memory } = await get("client/stats", { node_id: id });
  return { cpu: CPUTicksConsumed, memory: Memory.Used };
}

function capacity({ NodeResources }) {
  return { cpu: NodeResources.Cpu.CpuShares, memory: NodeResources.Memory.MemoryMB * MIB };
}

function warning({ Status, DrainStrategy }) {
  if (Status !== "ready") {
    return note("warn", "The servers do not hear from this node. Check its agent and its network.");
  }
  const deadline = DrainStrategy?.ForceDeadline;
  const end = deadline
    ? `What is left is stopped at ${dateAndTime(deadline)}.`
    : "It has no deadline.";
  return DrainStrategy && note("busy", `This node is draining. ${end}`);
}

function details(node) {
  return facts({
    ID: code(node.ID),
    Address: code(node.HTTPAddr),
    Datacenter: node.Datacenter,
    Pool: node.NodePool,
    Class: node.NodeClass,
    "Last drain": node.LastDrain && [`${node.LastDrain.Status}, `, when(node.LastDrain.UpdatedAt)],
  });
}

function metadata(node) {
  const disabled = node.Status !== "ready"; // the node itself keeps its metadata
  const tool = (verb, key, onclick) =>
    button(verb, onclick, { kind: "small", disabled, "aria-label": `${verb} ${key}` });
  const tools = ([key]) =>
    h(
      "div.actions",
      tool("Edit", key, () => editMeta(node, key)),
      tool("Remove", key, () => removeMeta(node, key)),
    );
  const add = button("Add metadata", () => editMeta(node), { kind: "small", keys: "m", disabled });
  const body = Object.keys(node.Meta ?? {}).length
    ? pairsTable(node.Meta, { ".end": tools })
    : empty("No metadata", "Add a key, and a job's constraints can choose this node by it.");
  return card({ title: "Metadata", actions: add }, body);
}

function drivers({ Drivers }) {
  const state = ({ Detected, Healthy }) =>
    Healthy ? "healthy" : Detected ? "unhealthy" : "absent";
  const columns = {
    "Driver.mono": ([name]) => name,
    State: ([, driver]) => badge(state(driver)),
    "Description.prose": ([, driver]) => driver.HealthDescription,
  };
  return card(
    { title: "Drivers" },
    table(Object.entries(Drivers), columns, ([name]) => name),
  );
}

function events({ Events }) {
  const columns = {
    "Time.tight": (each) => dateAndTime(each.Timestamp),
    "Subsystem.tight": (each) => each.Subsystem,
    "Message.prose": (each) => each.Message,
  };
  return card(
    { title: "Events" },
    table(Events.toReversed(), columns, (each) => each.Timestamp),
  );
}
