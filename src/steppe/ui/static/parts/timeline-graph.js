// Allocations as bars in time, with a mark for each decision about them. The moments are evenly
// spaced, so that a partition of a minute is as clear after a month as on the day.

import { h } from "../core/dom.js";
import { clock, short } from "../core/format.js";
import { to } from "../core/links.js";

const ROW = 36;
const AXIS = 28;
const MOST_TICKS = 7;
const ROOM_FOR_A_WORD = 10; // percent of the width
const MOMENT = 1e8; // nanoseconds within which two things count as one step

export function timelineGraph(stories) {
  const times = stories.flatMap(({ events, spans }) =>
    [...events, ...spans].map(({ time }) => time),
  );
  const moments = [...new Set(times.map(toMoment))].sort((one, other) => one - other);
  const x = (time) => 4 + (92 * moments.indexOf(toMoment(time))) / moments.length;
  const every = Math.ceil(moments.length / MOST_TICKS);
  const ticks = moments.filter((_, at) => at % every === 0);
  const height = AXIS + ROW * stories.length;
  const picture = h(
    "svg",
    { height, role: "img", "aria-label": "The events below, as a chart" },
    ticks.map((each) => tick(x(each * MOMENT), clock(each * MOMENT), height)),
    tick(96, "now", height),
    stories.map((story, row) => lane(story, AXIS + ROW * (row + 0.5), x)),
  );
  return h("div.scrolls", h("div.timeline", h("ol", stories.map(label)), picture));
}

function toMoment(time) {
  return Math.round(time / MOMENT);
}

function tick(x, text, height) {
  const at = `${x}%`;
  const rule = h("line", { x1: at, x2: at, y1: AXIS - 6, y2: height });
  return h("g.tick", rule, h("text", { x: at, y: 14 }, text));
}

function label({ allocation, isFirstOfSlot }) {
  const { ID, Name, JobID, NodeName } = allocation;
  return h(
    "li",
    { class: isFirstOfSlot && "first" },
    h("b", isFirstOfSlot && Name.slice(JobID.length + 1)),
    h("a.id", { href: to.allocation(ID) }, short(ID)),
    h("span.muted", NodeName),
  );
}

function lane({ spans, events }, y, x) {
  const span = ({ time, tone }, at) => {
    if (!tone) return null;
    const [from, until] = [x(time), spans[at + 1] ? x(spans[at + 1].time) : 96];
    const box = { x: `${from}%`, width: `${until - from}%`, y: y - 4, height: 8, rx: 2 };
    return h("rect", { class: tone, ...box });
  };
  const mark = ({ time, kind, tone, text }, at) => {
    const room = (events[at + 1] ? x(events[at + 1].time) : 100) - x(time);
    const place = { x: `${x(time)}%`, y: y - 9, dx: 6 };
    return h(
      "g",
      { class: tone },
      h("title", text),
      h("circle", { cx: place.x, cy: y, r: 5.5 }),
      room > ROOM_FOR_A_WORD && h("text.kind", place, kind),
    );
  };
  return h("g", spans.map(span), events.map(mark));
}
