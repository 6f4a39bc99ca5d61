// What differs between two versions of a job.

import { h } from "../core/dom.js";
import { muted } from "./basics.js";

const MARKS = { Added: "+", Deleted: "−", Edited: "~" };

export function jobDiff(diff) {
  const changes = diff && members(diff);
  return changes?.length ? h("ul.diff", changes) : h("p.muted", "The job itself does not change.");
}

function members(diff) {
  const changed = (list) => (list ?? []).filter((each) => each.Type !== "None");
  return [
    ...changed(diff.Fields).map(fieldChange),
    ...changed(diff.Objects).map((each) => block(each, each.Name)),
    ...changed(diff.TaskGroups).map((each) => block(each, `Group "${each.Name}"`)),
    ...changed(diff.Tasks).map((each) => block(each, `Task "${each.Name}"`)),
  ];
}

function block(diff, title) {
  return h("li", line(diff, h("b", title)), h("ul", members(diff)));
}

function fieldChange(diff) {
  const before = diff.Type !== "Added" && h("del", `"${diff.Old}"`);
  const after = diff.Type !== "Deleted" && h("ins", `"${diff.New}"`);
  return h("li", line(diff, `${diff.Name}: `, before, before && after && " → ", after));
}

function line({ Type, Annotations }, ...text) {
  const mark = h("span.mark", { class: Type.toLowerCase(), title: Type }, MARKS[Type]);
  const effects = Annotations?.length > 0 && muted(` (${Annotations.join(", ")})`);
  return h("div", mark, h("span", text, effects));
}
