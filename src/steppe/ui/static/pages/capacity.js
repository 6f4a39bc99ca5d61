// A map of how much of each node its allocations have reserved.

import { h } from "../core/dom.js";
import { bytes, counted, megahertz, MIB, number, percent, sum } from "../core/format.js";
import { to } from "../core/links.js";
import { badge, bar, card, code, heading, link, muted, select, shortcut } from "../parts/basics.js";
import { empty } from "../parts/states.js";
import { table } from "../parts/table.js";

const mebibytes = (value) => bytes(value * MIB);
// For each resource: the field of the whole, and its unit. The field of what is held follows.
const RESOURCES = {
  CPU: ["CPU", megahertz],
  Memory: ["MemoryMB", mebibytes],
  Disk: ["DiskMB", mebibytes],
};
const GROUPINGS = { pool: "NodePool", datacenter: "Datacenter" };
// From the fullest down: the least share of a level, and its name.
const LEVELS = [
  [0.9, "90% or more"],
  [0.75, "75% or more"],
  [0.5, "50% or more"],
  [Number.MIN_VALUE, "under 50%"],
  [0, "empty"],
];
const MOST_TILES = 48; // with more nodes, each is a small square
const MOST_LISTED = 15;

export function capacityPage(page) {
  const choice = (name, known) => known.find((each) => each === page.query.get(name));
  const pool = () => page.query.get("pool") ?? "";
  const control = (name, label) => ({
    "aria-label": label,
    oninput: ({ target }) => {
      page.setQuery(name, target.value);
      page.redraw();
    },
  });
  page.live({ watch: () => ({ route: "nodes/health" }) }, ({ body: all }) => {
    const head = heading({ title: "Capacity" });
    const advice = ["Start one with ", code("steppe agent -client -servers=ADDRESS"), "."];
    if (all.length === 0) return [head, card({}, empty("No nodes have joined", advice))];

    const resource = choice("resource", Object.keys(RESOURCES)) ?? "";
    const grouping = choice("by", Object.keys(GROUPINGS)) ?? "pool";
    const search = page.query.get("search") ?? "";
    const pools = [...new Set(all.map((node) => node.NodePool).concat(pool() || []))].sort();
    const nodes = all
      .filter((node) => !pool() || node.NodePool === pool())
      .filter((node) => matches(node, search.trim().toLowerCase()))
      .map((node) => ({ ...node, share: shareOf(node, resource) }));
    const measures = [["", "The scarcest resource"], ...Object.keys(RESOURCES)];
    const groupings = Object.keys(GROUPINGS).map((each) => [each, `By ${each}`]);
    const box = { type: "search", placeholder: "Filter", value: search, ...shortcut("f") };
    const toolbar = h(
      "div.toolbar",
      h("input", { ...box, ...control("search", "Filter the nodes") }),
      (pools.length > 1 || pool()) &&
        select([["", "All pools"], ...pools], { value: pool(), ...control("pool", "Pool") }),
      select(measures, { value: resource, ...control("resource", "Resource") }),
      select(groupings, { value: grouping, ...control("by", "Grouping") }),
    );
    const map = nodes.length > 0 ? groups(nodes, GROUPINGS[grouping]) : noMatch();
    return [
      head,
      totals(nodes.filter((node) => node.TakesWork)),
      card({ key: "map" }, toolbar, map, legend()),
      nodes.length > 0 && fullest(nodes),
    ];
  });
}

function matches({ Name, ID, NodePool, Datacenter }, text) {
  return [Name, ID, NodePool, Datacenter].some((each) => each.toLowerCase().includes(text));
}

function noMatch() {
  return empty("Nothing matches", "The filter looks at names, IDs, pools and datacenters.");
}

/** With no resource named, the largest share of any. */
function shareOf(node, resource) {
  if (!resource) return Math.max(...Object.keys(RESOURCES).map((each) => shareOf(node, each)));
  const [field] = RESOURCES[resource];
  return node[`Allocated${field}`] / Math.max(node[field], 1);
}

const levelOf = (share) => `level-${LEVELS.findIndex(([least]) => share >= least)}`;

function meter(nodes, resource) {
  const [field, unit] = RESOURCES[resource];
  const total = (name) => sum(nodes.map((node) => node[name]));
  const [held, whole] = [`Allocated${field}`, field].map(total);
  const label = `${unit(held)} of ${unit(whole)}`;
  return h("div.metered", bar([[levelOf(held / Math.max(whole, 1)), held]], whole, label), label);
}

function totals(nodes) {
  const fact = (name) => h("div", h("dt", name), h("dd", meter(nodes, name)));
  const title = `Reserved on the ${counted(nodes.length, "node")} that can take work`;
  return card({ title, key: "totals" }, h("dl.facts", Object.keys(RESOURCES).map(fact)));
}

function groups(nodes, field) {
  const { compare } = new Intl.Collator("en", { numeric: true });
  const isSmall = nodes.length <= MOST_TILES;
  const grouped = [...Map.groupBy(nodes, (node) => node[field])];
  const group = ([name, members]) => {
    members.sort((one, other) => compare(one.Name, other.Name));
    // Thousands of links would be in the keyboard's way. The filter and the table stand in.
    const content = isSmall
      ? h("div.node-tiles", members.map(tile))
      : h("div.cells", { "aria-hidden": true }, members.map(cell));
    const title = h("h3", name, " ", muted(counted(members.length, "node")));
    return h("section", { key: name }, title, content);
  };
  return h("div.node-map", grouped.sort(([one], [other]) => compare(one, other)).map(group));
}

function classOf(node) {
  return node.TakesWork ? levelOf(node.share) : `${levelOf(node.share)} closed`;
}

function cell(node) {
  const title = `${node.Name}: ${percent(node.share)}, ${node.Health}`;
  const href = to.node(node.ID);
  return h("a", { key: node.ID, class: classOf(node), href, title, tabindex: -1 });
}

function tile(node) {
  const detail = node.TakesWork ? counted(node.Allocations, "allocation") : node.Health;
  return h(
    "a",
    { key: node.ID, class: classOf(node), href: to.node(node.ID) },
    h("b", node.Name),
    h("span", percent(node.share)),
    bar([[levelOf(node.share), node.share]], 1, `${percent(node.share)} reserved`),
    h("small", detail),
  );
}

function legend() {
  const key = ([least, name]) => h("span.swatch", { class: levelOf(least) }, name);
  const closed = h("span.swatch.closed", "takes no work");
  return h("footer.pager.legend", LEVELS.toReversed().map(key), closed);
}

function fullest(nodes) {
  const listed = nodes.toSorted((one, other) => other.share - one.share).slice(0, MOST_LISTED);
  const meters = Object.keys(RESOURCES).map((name) => [
    `${name}.quarter`,
    (node) => meter([node], name),
  ]);
  const columns = {
    "Node.name": (node) => link(to.node(node.ID), node.Name),
    "Reserved.number": (node) => percent(node.share),
    Status: (node) => badge(node.Health),
    ...Object.fromEntries(meters),
    "Allocations.number": (node) => number(node.Allocations),
  };
  return card({ title: "The fullest nodes" }, table(listed, columns));
}
