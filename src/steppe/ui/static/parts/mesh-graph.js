// The mesh as a picture: callers on the left, and an arrow for each upstream.

import { h } from "../core/dom.js";
import { to } from "../core/links.js";

const BOX = { width: 184, height: 56 };
const STEP = { x: 300, y: 84 };
const MARGIN = 24;
const LONGEST_LABEL = 20;

export function nameOf({ Namespace, Name }) {
  const isImplied = Namespace === (Name === "*" ? "*" : "default");
  return isImplied ? Name : `${Namespace}/${Name}`;
}

export function healthOf({ Instances, Healthy, JobIDs, TakesCalls }) {
  if (JobIDs === null) return ["quiet", "health not shown"];
  if (JobIDs.length === 0) return ["bad", "not running"];
  if (Instances === null) return ["quiet", "health not shown"];
  if (!TakesCalls) return [Instances > 0 ? "quiet" : "busy", `${Instances} running`];
  if (Healthy === 0) return ["bad", `0 of ${Instances} healthy`];
  return [Healthy < Instances ? "warn" : "good", `${Healthy} of ${Instances} healthy`];
}

export function verdictOf({ Verdict }) {
  if (!Verdict) return ["quiet", "not shown"];
  return Verdict.Allowed ? ["good", "allowed"] : ["bad", "denied"];
}

export function meshGraph({ Services, Upstreams }) {
  const calls = Upstreams.map((each) => [nameOf(each.Source), nameOf(each.Destination)]);
  const places = layOut(
    Services.map((each) => nameOf(each.Service)),
    calls,
  );
  const extent = (axis) => Math.max(...[...places.values()].map((each) => each[axis])) + MARGIN;
  const size = { width: extent("x") + BOX.width + MARGIN, height: extent("y") + BOX.height };
  const curves = calls.map((ends) => curve(...ends.map((name) => places.get(name))));
  const picture = h(
    "svg.mesh",
    { ...size, role: "group", "aria-label": "Services and their upstreams" },
    Upstreams.map((each, at) => arrow(each, curves[at])),
    Upstreams.map((each, at) => each.Verdict?.Allowed === false && denial(curves[at])), // on top
    Services.map((each) => box(each, places.get(nameOf(each.Service)))),
  );
  return h("div.scrolls", picture);
}

function layOut(names, calls) {
  const callers = Map.groupBy(calls, ([, destination]) => destination);
  const callersOf = (name) => (callers.get(name) ?? []).map(([source]) => source);
  const depths = new Map();
  const depthOf = (name) => {
    if (!depths.has(name)) {
      depths.set(name, -1); // which ends a cycle
      depths.set(name, 1 + Math.max(-1, ...callersOf(name).map(depthOf)));
    }
    return depths.get(name);
  };
  const columns = [...Map.groupBy(names, depthOf)].sort(([one], [other]) => one - other);
  const tallest = Math.max(...columns.map(([, column]) => column.length));
  const places = new Map();
  // Each stands near its first caller, so that fewer arrows cross.
  const pull = (name) => places.get(callersOf(name)[0])?.y ?? 0;
  for (const [depth, column] of columns) {
    const above = (tallest - column.length) / 2;
    column
      .sort((one, other) => pull(one) - pull(other))
      .forEach((name, row) => {
        places.set(name, { x: MARGIN + depth * STEP.x, y: MARGIN + (above + row) * STEP.y });
      });
  }
  return places;
}

function box(service, { x, y }) {
  const name = nameOf(service.Service);
  const [tone, health] = healthOf(service);
  const label = name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL - 1)}…` : name;
  const [job] = service.JobIDs ?? [];
  return h(
    "a.service",
    { key: name, class: tone, href: job && to.job(job, service.Service.Namespace) },
    h("title", `${name}: ${health}`),
    h("rect", { x, y, ...BOX, rx: 8 }),
    h("circle", { cx: x + 18, cy: y + 20, r: 4 }),
    h("text.name", { x: x + 30, y: y + 24 }, label),
    h("text", { x: x + 30, y: y + 42 }, health, service.Kind === "ingress" && " · ingress"),
  );
}

function curve(source, destination) {
  const [x1, y1] = [source.x + BOX.width, source.y + BOX.height / 2];
  const [x2, y2] = [destination.x - 8, destination.y + BOX.height / 2];
  // An arrow that goes back, or past a column, dips under the boxes in its way.
  const dip = destination.x - source.x === STEP.x ? 0 : BOX.height;
  return { x1, y1, x2, y2, dip };
}

function arrow(upstream, { x1, y1, x2, y2, dip }) {
  const [tone, verdict] = verdictOf(upstream);
  return h(
    "g.call",
    { class: tone },
    h("title", `${nameOf(upstream.Source)} to ${nameOf(upstream.Destination)}: ${verdict}`),
    h("path", { d: `M${x1} ${y1}C${x1 + 60} ${y1 + dip} ${x2 - 60} ${y2 + dip} ${x2} ${y2}` }),
    h("polygon", { points: `${x2},${y2 - 4} ${x2 + 7},${y2} ${x2},${y2 + 4}` }),
  );
}

function denial({ x1, y1, x2, y2, dip }) {
  const [x, y] = [(x1 + x2) / 2, (y1 + y2) / 2 + 0.75 * dip];
  return h(
    "g.denial.bad",
    h("rect", { x: x - 28, y: y - 9, width: 56, height: 18, rx: 9 }),
    h("text", { x, y: y + 4 }, "denied"),
  );
}
