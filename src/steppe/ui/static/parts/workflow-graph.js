// A workflow as a picture: each step stands to the right of all that it depends on.

import { h } from "../core/dom.js";
import { to } from "../core/links.js";

const BOX = { width: 168, height: 56 };
const STEP = { x: 232, y: 80 };
const MARGIN = 20;
const LONGEST_LABEL = 17;
const TONES = { succeeded: "good", running: "busy", failed: "bad", queued: "warn" };

export const toneOfStep = (state) => (Object.hasOwn(TONES, state) ? TONES[state] : "quiet");

export function targetOf({ Job, Group }) {
  return Job ? `job ${Job}${Group ? `, group ${Group}` : ""}` : Group;
}

/** The steps come in the order of their dependencies. Another job is a box with no state. */
export function workflowGraph(steps, { id, namespace }, addressOf) {
  const boxes = new Map();
  const sourceOf = ({ Job, Group }) => {
    if (!Job || Job === id) return boxes.get(`step ${Group}`);
    const label = Group ? `${Job}.${Group}` : Job;
    const other = { label, state: "another job", href: to.job(Job, namespace), sources: [] };
    const key = `job ${label}`;
    return boxes.get(key) ?? boxes.set(key, { ...other, column: 0, isForeign: true }).get(key);
  };
  for (const step of steps) {
    const sources = [...new Set((step.DependsOn ?? []).map(sourceOf))].filter(Boolean);
    const column = 1 + Math.max(-1, ...sources.map((each) => each.column));
    const own = { label: step.Group, state: step.State, href: addressOf(step) };
    boxes.set(`step ${step.Group}`, { ...own, sources, column });
  }
  const all = [...boxes.values()];
  const { arrows, size } = layOut(all);
  return h(
    "svg.workflow",
    { ...size, role: "group", "aria-label": "The steps and their dependencies" },
    arrows.map(arrow),
    all.map(box),
  );
}

/** An arrow that skips a column gets a place of its own in it, so that it crosses no box. */
function layOut(boxes) {
  const lanes = new Map(boxes.map((each) => [each, []])); // by source, and then by column
  const arrows = boxes.flatMap((target) =>
    target.sources.map((source) => {
      const stops = [source];
      for (let column = source.column + 1; column < target.column; column++) {
        stops.push((lanes.get(source)[column] ??= { column, after: [stops.at(-1)] }));
      }
      (target.after ??= []).push(stops.at(-1));
      return [...stops, target];
    }),
  );
  const places = [...boxes, ...[...lanes.values()].flat()];
  const columns = [...Map.groupBy(places, (each) => each.column)].sort(([a], [b]) => a - b);
  const tallest = Math.max(...columns.map(([, members]) => members.length));
  const pull = ({ after = [] }) => after.reduce((mean, each) => mean + each.y / after.length, 0);
  for (const [column, members] of columns) {
    const above = (tallest - members.length) / 2;
    members.sort((one, other) => pull(one) - pull(other));
    for (const [row, each] of members.entries()) {
      Object.assign(each, { x: MARGIN + column * STEP.x, y: MARGIN + (above + row) * STEP.y });
    }
  }
  const width = 2 * MARGIN + (columns.length - 1) * STEP.x + BOX.width;
  return { arrows, size: { width, height: 2 * MARGIN + (tallest - 1) * STEP.y + BOX.height } };
}

function arrow(stops) {
  const [source, target] = [stops[0], stops.at(-1)];
  const middle = ({ y }) => y + BOX.height / 2;
  const bend = (STEP.x - BOX.width) / 2;
  const legs = stops.slice(1).map((stop, position) => {
    const before = stops[position];
    const [x1, x2] = [before.x + BOX.width, stop.x - 8];
    const [y1, y2] = [middle(before), middle(stop)];
    return `H${x1}C${x1 + bend} ${y1} ${x2 - bend} ${y2} ${x2} ${y2}`;
  });
  const [x, y] = [target.x - 8, middle(target)];
  return h(
    "g.call.quiet",
    h("title", `${target.label} depends on ${source.label}`),
    h("path", { d: `M${source.x + BOX.width} ${middle(source)}${legs.join("")}` }),
    h("polygon", { points: `${x},${y - 4} ${x + 7},${y} ${x},${y + 4}` }),
  );
}

function box({ label, state, href, x, y, isForeign }) {
  const shown = label.length > LONGEST_LABEL ? `${label.slice(0, LONGEST_LABEL - 1)}…` : label;
  return h(
    "a.service.step",
    { key: label, class: isForeign ? "quiet foreign" : toneOfStep(state), href },
    h("title", `${label}: ${state}`),
    h("rect", { x, y, ...BOX, rx: 8 }),
    h("circle", { cx: x + 18, cy: y + 20, r: 4 }),
    h("text.name", { x: x + 30, y: y + 24 }, shown),
    h("text", { x: x + 30, y: y + 42 }, state),
  );
}
