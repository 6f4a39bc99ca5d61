// Use of CPU and memory, sampled while the page is open. The agent keeps no history.

import { ApiError } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, megahertz } from "../core/format.js";
import { card, muted } from "./basics.js";

const SAMPLES = 60;
const [WIDTH, HEIGHT] = [600, 100];

export class Usage {
  #samples = [];
  #latest = null;

  /** `measure` gives { cpu, memory }, or null while there is nothing to measure. */
  constructor(page, measure) {
    page.follow({ load: measure }, (result) => {
      this.#latest = result;
      if (result && !(result instanceof ApiError)) {
        this.#samples = [...this.#samples, result].slice(-SAMPLES);
      }
    });
  }

  view(limits) {
    if (this.#latest instanceof ApiError) {
      return card({ title: "Resources" }, h("p.muted", `Not measured: ${this.#latest.message}`));
    }
    const series = (name) => this.#samples.map((each) => each[name]);
    return h(
      "div.columns",
      { key: "usage" },
      chart("CPU", series("cpu"), limits.cpu, megahertz),
      chart("Memory", series("memory"), limits.memory, bytes),
    );
  }
}

function chart(title, values, limit, unit) {
  const peak = Math.max(0, ...values);
  const top = Math.max(peak, Math.min(limit, 1.5 * peak), 1); // a small use keeps its shape
  const y = (value) => (HEIGHT - 1 - ((HEIGHT - 6) * value) / top).toFixed(1);
  const drawn = values.length === 1 ? [values[0], values[0]] : values;
  const points = drawn.map((each, at) => `${(WIDTH * at) / (drawn.length - 1)},${y(each)}`);
  const now = values.length > 0 ? unit(values.at(-1)) : "Measuring…";
  const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
  const picture = h(
    "svg.chart",
    { ...box, role: "img", "aria-label": `${title}: ${now} of ${unit(limit)}` },
    limit <= top && h("line.limit", { x1: 0, x2: WIDTH, y1: y(limit), y2: y(limit) }),
    h("polygon", { points: `0,${HEIGHT} ${points.join(" ")} ${WIDTH},${HEIGHT}` }),
    h("polyline", { points: points.join(" ") }),
  );
  const actions = h("span", h("b", now), muted(` of ${unit(limit)}`));
  return card(
    { title, actions },
    h("small.peak", `Peak while you watched: ${unit(peak)}`),
    picture,
  );
}
