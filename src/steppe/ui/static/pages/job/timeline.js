// What befell each copy: disconnects, replacements, and which one survived.

import { get, ifPresent, path } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { dateAndTime, toDate } from "../../core/format.js";
import { to } from "../../core/links.js";
import { allocationList } from "../../parts/allocation-list.js";
import { badge, card, idLink } from "../../parts/basics.js";
import { quoted } from "../../parts/list.js";
import { table } from "../../parts/table.js";
import { timelineGraph } from "../../parts/timeline-graph.js";
import { noAllocations } from "./overview.js";

const PAGE_SIZE = 20;
const MOST_SHOWN = 60;
const AT_ONCE = 3;
// A decision's sentence gives its kind, and the tone of the bar from there on if that changes.
const KINDS = [
  [/so it is lost\.$/, "lost", "bad"],
  [/stopped answering, so it may/, "disconnected", "warn", "warn"],
  [/reconnected, it was kept/, "survived", "good", "good"],
  [/reconnected, it/, "superseded", "quiet"],
  [/^It replaces/, "replacement", "busy"],
  [/^It was replaced/, "replaced", "quiet"],
  [/^It was promoted/, "promoted", "busy"],
  [/^It was updated/, "updated", "busy"],
  [/^It was stopped/, "stopped", "quiet"],
];

export function timelineTab(page, { namespace, route }) {
  const list = allocationList(page, `${route}/allocations`, { namespace }, PAGE_SIZE);
  let known = new Map();

  // A copy's story needs the other allocations of its slot, which may be on another page.
  const withRivals = async (stubs) => {
    const names = [...new Set(stubs.map((each) => each.Name))];
    const filter = names.map((name) => `Name == ${quoted(name)}`).join(" or ");
    const query = { namespace, filter, reverse: true, per_page: MOST_SHOWN - PAGE_SIZE };
    const rivals = names.length > 0 ? await get(`${route}/allocations`, query) : [];
    return [...new Map([...stubs, ...rivals].map((each) => [each.ID, each])).values()];
  };
  // Only a whole allocation has its decisions.
  const whole = ({ ID, ModifyIndex }) =>
    known.get(ID)?.ModifyIndex >= ModifyIndex
      ? known.get(ID)
      : ifPresent(get(path`allocation/${ID}`));
  const load = async ({ body }) => {
    const [stubs, found] = [await withRivals(body), []];
    while (stubs.length > 0)
      found.push(...(await Promise.all(stubs.splice(0, AT_ONCE).map(whole))));
    known = new Map(found.filter(Boolean).map((each) => [each.ID, each]));
    return storiesOf([...known.values()]);
  };
  const view = (answer, job, stories) => [
    card(
      {},
      list.view(
        answer,
        () => [timelineGraph(stories.map(withoutNotes)), legend()],
        noAllocations(job),
      ),
    ),
    stories.length > 0 && card({ title: "Events" }, eventTable(stories)),
  ];
  return { watch: list.watch, load, view };
}

function storiesOf(allocations) {
  const inOrder = allocations.toSorted(
    (one, other) =>
      one.Name.localeCompare(other.Name, "en", { numeric: true }) ||
      one.CreateIndex - other.CreateIndex,
  );
  return inOrder.map((allocation, at) => {
    const events = eventsOf(allocation);
    const isFirstOfSlot = inOrder[at - 1]?.Name !== allocation.Name;
    return { allocation, events, spans: spansOf(allocation, events), isFirstOfSlot };
  });
}

function eventsOf(allocation) {
  const events = (allocation.Decisions ?? []).map(({ Time, Reason }, at) => {
    const other = [null, at === 0 ? "placed" : "note", "quiet"];
    const [, kind, tone, barTone] = KINDS.find(([pattern]) => pattern.test(Reason)) ?? other;
    return { allocation, time: Time, text: Reason, kind, tone, barTone };
  });
  if (allocation.ClientStatus === "failed") {
    const text = allocation.ClientDescription || "It failed.";
    events.push({ allocation, time: endOf(allocation, events), text, kind: "failed", tone: "bad" });
  }
  return events.sort((one, other) => one.time - other.time);
}

/** Each lasts until the next. One without a tone is the end. */
function spansOf(allocation, events) {
  const start = {
    time: allocation.CreateTime,
    tone: allocation.ClientStatus === "pending" ? "busy" : "good",
  };
  const turns = events
    .filter((each) => each.barTone)
    .map(({ time, barTone }) => ({ time, tone: barTone }));
  const end = endOf(allocation, events);
  if (!end) return [start, ...turns];
  return [start, ...turns.filter(({ time }) => time < end), { time: Math.max(end, start.time) }];
}

function endOf({ ClientStatus, TaskStates, ModifyTime }, events) {
  const verdict = events.find(({ kind }) => ["lost", "superseded", "stopped"].includes(kind));
  if (verdict && ClientStatus !== "failed") return verdict.time;
  if (!["complete", "failed", "lost"].includes(ClientStatus)) return null;
  const finishes = Object.values(TaskStates ?? {}).map(
    (task) => toDate(task.FinishedAt ?? 0) * 1e6,
  );
  return Math.max(0, ...finishes) || ModifyTime;
}

function withoutNotes(story) {
  return { ...story, events: story.events.filter(({ kind }) => kind !== "note") };
}

function legend() {
  const key = (tone, text) => h("span.key", { class: tone }, text);
  const keys = [key("good", "running"), key("warn", "node silent"), key("busy", "starting")];
  return h("p.inline.legend", keys, h("span", "Moments are evenly spaced, not to scale."));
}

function eventTable(stories) {
  const events = stories
    .flatMap((story) => story.events)
    .sort((one, other) => other.time - one.time);
  const columns = {
    "Time.tight": (each) => dateAndTime(each.time),
    Event: (each) => badge(each.kind, each.tone),
    Allocation: ({ allocation }) => idLink(to.allocation(allocation.ID), allocation.ID),
    "Node.tight": ({ allocation }) => allocation.NodeName,
    "Why.prose": (each) => each.text,
  };
  return table(events, columns, (each) => `${each.allocation.ID} ${each.time}`);
}
