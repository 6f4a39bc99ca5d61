// The lists of host volumes, CSI volumes and CSI plugins.

import { bytes } from "../../core/format.js";
import { to } from "../../core/links.js";
import { session } from "../../core/session.js";
import { badge, card, code, heading, idLink, link, muted, tabs, when } from "../../parts/basics.js";
import { List } from "../../parts/list.js";
import { empty, emptyList, loading, unlessFailed } from "../../parts/states.js";
import { table } from "../../parts/table.js";

export const TABS = {
  host: ["Host volumes", "/ui/storage"],
  csi: ["CSI volumes", "/ui/storage/volumes/csi"],
  plugins: ["CSI plugins", "/ui/storage/plugins"],
};

export function hostVolumesPage(page) {
  const columns = {
    "Name.name": (volume) => link(to.hostVolume(volume.ID, volume.Namespace), volume.Name),
    State: hostVolumeBadge,
    Namespace: (volume) => volume.Namespace,
    Node: (volume) => idLink(to.node(volume.NodeID), volume.NodeID),
    Plugin: (volume) => volume.PluginID || muted("none"),
    "Capacity.number": (volume) => capacity(volume.CapacityBytes),
    Created: (volume) => when(volume.CreateTime),
  };
  const advice = ["Make one with ", code("steppe volume create"), ". Those that an agent's"];
  const nothing = emptyList("No host volumes", [...advice, " settings declare are not listed."]);
  const source = { route: "volumes", type: "host", searched: ["Name", "ID", "NodeID"] };
  show(page, TABS.host, source, columns, nothing);
}

export function csiVolumesPage(page) {
  const columns = {
    "ID.name": (volume) => link(to.csiVolume(volume.ID, volume.Namespace), volume.ID),
    State: csiVolumeBadge,
    Namespace: (volume) => volume.Namespace,
    Plugin: (volume) => link(to.plugin(volume.PluginID), volume.PluginID),
    "Capacity.number": (volume) => capacity(volume.Capacity),
    "Readers.number": (volume) => volume.CurrentReaders,
    "Writers.number": (volume) => volume.CurrentWriters,
  };
  const advice = ["Make one with ", code("steppe volume create"), "."];
  const nothing = emptyList("No CSI volumes", advice);
  const source = { route: "volumes", type: "csi", searched: ["Name", "ID", "PluginID"] };
  show(page, TABS.csi, source, columns, nothing);
}

export function pluginsPage(page) {
  const columns = {
    "ID.name": (plugin) => link(to.plugin(plugin.ID), plugin.ID),
    Controllers: controllersBadge,
    Nodes: nodesBadge,
    Provider: (plugin) => plugin.Provider || muted("–"),
    Version: (plugin) => plugin.Version || muted("–"),
  };
  const nothing = empty("No CSI plugins", ["Run a job with a ", code("csi_plugin"), " block."]);
  const source = { route: "plugins", type: "csi", searched: ["ID", "Provider"] };
  show(page, TABS.plugins, source, columns, nothing);
}

function show(page, [label], { route, type, searched }, columns, nothing) {
  const list = new List(page, { route, query: { type, namespace: session.namespace }, searched });
  const draw = (records) => table(records, columns, (each) => `${each.ID}@${each.Namespace}`);
  // The tabs stay if a list is refused, since a token may be allowed the others.
  let answer = null;
  page.follow(list, (result) => (answer = result));
  page.show(() => [
    heading({ title: "Storage" }),
    tabs(Object.values(TABS), label),
    card({}, answer ? unlessFailed(answer, () => list.view(answer, draw, nothing)) : loading()),
  ]);
}

export function capacity(size) {
  return size ? bytes(size) : muted("–");
}

export function hostVolumeBadge({ State }) {
  return State === "unavailable" ? badge(State, "bad") : badge(State);
}

export function csiVolumeBadge({ IsDeleting, Schedulable }) {
  if (IsDeleting) return badge("deleting");
  return Schedulable ? badge("schedulable", "good") : badge("not schedulable", "bad");
}

export function controllersBadge({ ControllerRequired, ControllersHealthy, ControllersExpected }) {
  return ControllerRequired ? counts(ControllersHealthy, ControllersExpected) : muted("not needed");
}

export function nodesBadge({ NodesHealthy, NodesExpected }) {
  return counts(NodesHealthy, NodesExpected);
}

function counts(healthy, expected) {
  const tone = healthy === 0 ? "bad" : healthy < expected ? "warn" : "good";
  return badge(`${healthy} of ${expected} healthy`, tone);
}
