// One host volume, CSI volume or CSI plugin, and the allocations that use or run it.

import { get, path } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { to } from "../../core/links.js";
import { allocationTable } from "../../parts/allocation-list.js";
import { badge, card, code, facts, heading, idLink, link, when } from "../../parts/basics.js";
import { emptyList } from "../../parts/states.js";
import { pairsTable, table } from "../../parts/table.js";
import * as lists from "./lists.js";

const MOST_LISTED = 100;

export function hostVolumePage(page, id, namespace) {
  const load = () => get(path`volume/host/${id}`, { namespace });
  page.live({ load }, (volume) => [
    head(lists.TABS.host, volume.Name, lists.hostVolumeBadge(volume)),
    details({
      ID: code(volume.ID),
      Namespace: volume.Namespace,
      Node: idLink(to.node(volume.NodeID), volume.NodeID),
      Path: volume.HostPath && code(volume.HostPath),
      Plugin: volume.PluginID,
      Capacity: lists.capacity(volume.CapacityBytes),
      Modes: modesOf(volume),
      Created: when(volume.CreateTime),
    }),
    allocations(volume),
    parameters(volume),
  ]);
}

export function csiVolumePage(page, id, namespace) {
  const columns = {
    Node: (each) => idLink(to.node(each.NodeID), each.NodeID),
    Stage: (each) => badge(each.Stage, each.Stage === "attached" ? "good" : "busy"),
    "Problem.prose": (each) => each.Problem,
  };
  const load = () => get(path`volume/csi/${id}`, { namespace });
  page.live({ load }, (volume) => [
    head(lists.TABS.csi, volume.ID, lists.csiVolumeBadge(volume)),
    details({
      Name: volume.Name,
      Namespace: volume.Namespace,
      Plugin: link(to.plugin(volume.PluginID), volume.PluginID),
      "External ID": volume.ExternalID && code(volume.ExternalID),
      Capacity: lists.capacity(volume.Capacity),
      Modes: modesOf(volume),
      Controllers: lists.controllersBadge(volume),
      Nodes: lists.nodesBadge(volume),
    }),
    volume.Attachments?.length > 0 &&
      card(
        { title: "Attachments" },
        table(volume.Attachments, columns, (each) => each.NodeID),
      ),
    allocations(volume),
    parameters(volume),
  ]);
}

export function pluginPage(page, id) {
  const columns = {
    Role: (copy) => copy.role,
    Health: (copy) => badge(copy.Healthy ? "healthy" : "unhealthy"),
    Node: (copy) => idLink(to.node(copy.node), copy.node),
    Allocation: (copy) => idLink(to.allocation(copy.AllocID), copy.AllocID),
    "Description.prose": (copy) => copy.HealthDescription,
  };
  const copiesOf = (role, byNode) =>
    Object.entries(byNode ?? {}).map(([node, info]) => ({ ...info, role, node }));
  page.live({ watch: () => ({ route: path`plugin/csi/${id}` }) }, ({ body: plugin }) => {
    const all = [...copiesOf("controller", plugin.Controllers), ...copiesOf("node", plugin.Nodes)];
    const listed = all.toSorted((one, other) => one.Healthy - other.Healthy).slice(0, MOST_LISTED);
    const volumes = `${lists.TABS.csi[1]}?${new URLSearchParams({ search: id })}`;
    return [
      head(lists.TABS.plugins, plugin.ID),
      details({
        Provider: plugin.Provider,
        Version: plugin.Version,
        Controllers: lists.controllersBadge(plugin),
        Nodes: lists.nodesBadge(plugin),
        Volumes: link(volumes, "Search for them"),
      }),
      card(
        { title: "Running copies", actions: shownOf(listed, all) },
        all.length > 0
          ? table(listed, columns, (copy) => `${copy.role} ${copy.node}`)
          : h("p.muted", "No ready node runs this plugin."),
      ),
    ];
  });
}

function head([label, address], title, badges) {
  return heading({ trail: [link(address, label)], title, badges });
}

function details(entries) {
  return card({ key: "details" }, facts(entries));
}

function modesOf({ RequestedCapabilities }) {
  const modes = RequestedCapabilities?.map((each) => `${each.AccessMode} ${each.AttachmentMode}`);
  return modes?.join(", ");
}

function shownOf(listed, all) {
  return listed.length < all.length && h("span.muted", `${listed.length} of ${all.length}`);
}

function allocations({ Allocations }) {
  const all = Allocations ?? [];
  const listed = all.slice(0, MOST_LISTED);
  const none = emptyList("No allocations", "None uses this volume.");
  return card(
    { title: "Allocations", actions: shownOf(listed, all) },
    all.length > 0 ? allocationTable(listed, { withJob: true }) : none,
  );
}

function parameters({ Parameters }) {
  const isGiven = Object.keys(Parameters ?? {}).length > 0;
  return isGiven && card({ title: "Parameters" }, pairsTable(Parameters));
}
