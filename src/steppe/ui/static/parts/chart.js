// Charts of what has been measured while the UI was open.

import { ApiError } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, clock, megahertz } from "../core/format.js";
import { Samples } from "../core/samples.js";
import { card, muted } from "./basics.js";

const [WIDTH, HEIGHT] = [600, 100];
const SHORTEST_SPAN_MS = 30_000;

/** Use of CPU and memory. */
export class Usage extends Samples {
  /** `measure` gives { cpu, memory }, or null while there is nothing to measure. */
  constructor(page, measure) {
    super(page, "usage", measure);
  }

  view(limits) {
    return charts("Resources", this, [
      { title: "CPU", name: "cpu", limit: limits.cpu, unit: megahertz },
      { title: "Memory", name: "memory", limit: limits.memory, unit: bytes },
    ]);
  }
}

/** A chart for each series of the samples, or why there are none. */
export function charts(title, samples, series) {
  if (samples.latest instanceof ApiError) {
    return card({ title }, h("p.muted", `Not measured: ${samples.latest.message}`));
  }
  return h(
    "div.columns",
    { key: title },
    series.map((each) => chart(samples, each)),
  );
}

function chart(samples, { title, name, unit, limit, tone }) {
  const runs = samples.runs(name);
  const points = runs.flat();
  const peak = Math.max(0, ...points.map(([, value]) => value));
  const top = Math.max(peak, Math.min(limit || peak, 1.5 * peak), 1); // a small use keeps its shape
  const end = points.at(-1)?.[0] ?? Date.now();
  const start = Math.min(points[0]?.[0] ?? end, end - SHORTEST_SPAN_MS);
  const x = (time) => ((WIDTH * (time - start)) / (end - start)).toFixed(1);
  const y = (value) => (HEIGHT - 1 - ((HEIGHT - 6) * value) / top).toFixed(1);
  const area = (run) => {
    const line = run.map(([time, value]) => `${x(time)},${y(value)}`).join(" ");
    const corners = `${x(run[0][0])},${HEIGHT} ${line} ${x(run.at(-1)[0])},${HEIGHT}`;
    return [h("polygon", { points: corners }), h("polyline", { points: line })];
  };
  const present = samples.latest?.[name];
  const now = Number.isFinite(present) ? unit(present) : "Not measured yet";
  const whole = limit && Number.isFinite(present) ? ` of ${unit(limit)}` : "";
  const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
  const picture = h(
    "svg.chart",
    { ...box, class: tone, role: "img", "aria-label": `${title}: ${now}${whole}` },
    limit > 0 && limit <= top && h("line.limit", { x1: 0, x2: WIDTH, y1: y(limit), y2: y(limit) }),
    runs.map(area),
  );
  const [from, until] = [start, end].map((time) => h("span", clock(time * 1e6)));
  return card(
    { title, actions: h("span", h("b", now), muted(whole)) },
    picture,
    h("small.axis", from, points.length > 0 && h("span", `Peak ${unit(peak)}`), until),
  );
}
