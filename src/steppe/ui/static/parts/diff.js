// What differs between two versions of a job.

import { h } from "../core/dom.js";
import { counted, duration } from "../core/format.js";
import { muted } from "./basics.js";
import { lineDiff } from "./line-diff.js";

const MARKS = { Added: "+", Deleted: "−", Edited: "~" };
// The fields that the API gives in nanoseconds. So are both of a template's `Wait`.
const DURATIONS =
  /^(\w*(Deadline|Delay|Duration|Grace|Interval|Timeout)|LostAfter|MinHealthyTime|Splay|Stagger|StopOnClientAfter|TTL)$/;

export function jobDiff(diff) {
  const changes = diff && members(diff);
  return changes?.length ? h("ul.diff", changes) : h("p.muted", "The job itself does not change.");
}

function members(diff) {
  const changed = (list) => (list ?? []).filter((each) => each.Type !== "None");
  return [
    ...changed(diff.Fields).map((each) => fieldChange(each, diff.Name)),
    ...changed(diff.Objects).map((each) => block(each, each.Name)),
    ...changed(diff.TaskGroups).map((each) => block(each, `Group "${each.Name}"`)),
    ...changed(diff.Tasks).map((each) => block(each, `Task "${each.Name}"`)),
  ];
}

function block(diff, title) {
  return h("li", line(diff, h("b", title)), h("ul", members(diff)));
}

function fieldChange(diff, owner) {
  if (`${diff.Old}${diff.New}`.includes("\n")) {
    return h("li", line(diff, `${diff.Name}:`), changedLines(diff));
  }
  const isDuration = owner === "Wait" || DURATIONS.test(diff.Name);
  const shown = (value) => `"${isDuration && /^\d+$/.test(value) ? duration(value) : value}"`;
  const before = diff.Type !== "Added" && h("del", shown(diff.Old));
  const after = diff.Type !== "Deleted" && h("ins", shown(diff.New));
  return h("li", line(diff, `${diff.Name}: `, before, before && after && " → ", after));
}

function changedLines({ Old, New }) {
  const isShown = ([kind]) => (kind !== "deleted" || Old) && (kind !== "added" || New);
  const row = ([kind, text]) => {
    if (kind === "skipped") return h("span.muted", `  ⋯ ${counted(text, "unchanged line")}`);
    if (kind === "same") return h("span", `  ${text}`);
    return kind === "added" ? h("ins", `+ ${text}`) : h("del", `− ${text}`);
  };
  return h("pre.lines", lineDiff(Old, New).filter(isShown).map(row));
}

function line({ Type, Annotations }, ...text) {
  const mark = h("span.mark", { class: Type.toLowerCase(), title: Type }, MARKS[Type]);
  const effects = Annotations?.length > 0 && muted(` (${Annotations.join(", ")})`);
  return h("div", mark, h("span", text, effects));
}
