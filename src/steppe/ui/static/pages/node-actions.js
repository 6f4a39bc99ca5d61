// What an operator can do to a node.

import { path, put } from "../core/api.js";
import { h } from "../core/dom.js";
import { NANOSECONDS } from "../core/format.js";
import { act } from "../parts/action.js";
import { button, field, select } from "../parts/basics.js";

const DEADLINES = [
  ["3600", "1 hour"],
  ["600", "10 minutes"],
  ["14400", "4 hours"],
  ["86400", "1 day"],
  ["0", "None: wait as long as it takes"],
  ["-1", "Now: stop everything at once"],
];

export function nodeActions(node) {
  if (node.Drain) return button("Cancel the drain", () => cancelDrain(node));
  const wanted = node.SchedulingEligibility === "eligible" ? "ineligible" : "eligible";
  return [
    button(`Mark ${wanted}`, () => setEligibility(node, wanted), { key: "eligibility" }),
    button("Drain", () => drain(node), { kind: "danger", keys: "d" }),
  ];
}

export function editMeta(node, key = "", value = "") {
  const name = { name: "key", value: key, required: true, readonly: Boolean(key) };
  const box = value.includes("\n") ? "textarea.mono" : "input.mono"; // which would join the lines
  const fields = [
    field("Key", h("input.mono", { ...name, autocomplete: "off" })),
    field("Value", h(box, { name: "value", value, autofocus: Boolean(key) })),
  ];
  const text = "It takes effect at once, and outlives a restart of the agent.";
  return act({ title: `Metadata of ${node.Name}`, text, fields, verb: "Save" }, async (given) => {
    await updateMeta(node, given.key.trim(), given.value);
    return `Set ${given.key} on ${node.Name}`;
  });
}

export function removeMeta(node, key) {
  const text = "Jobs that require it will no longer fit this node.";
  const title = `Remove ${key} from ${node.Name}?`;
  return act({ title, text, verb: "Remove", danger: true }, async () => {
    await updateMeta(node, key, null);
    return `Removed ${key} from ${node.Name}`;
  });
}

function updateMeta(node, key, value) {
  return put("client/metadata", { node_id: node.ID }, { Meta: { [key]: value } });
}

function drain(node) {
  const keep = h("input", { type: "checkbox", name: "keepsSystemJobs" });
  const fields = [
    field("Deadline", select(DEADLINES, { name: "seconds" }), "Then, what is left is stopped."),
    h("label.inline", keep, "Leave system jobs running"),
  ];
  const text = "Its allocations move to other nodes, and it takes no new ones.";
  const question = { title: `Drain ${node.Name}?`, text, fields, verb: "Drain", danger: true };
  return act(question, async ({ seconds, keepsSystemJobs }) => {
    const spec = { Deadline: seconds * NANOSECONDS, IgnoreSystemJobs: Boolean(keepsSystemJobs) };
    await put(path`node/${node.ID}/drain`, {}, { DrainSpec: spec });
    return `Draining ${node.Name}`;
  });
}

function cancelDrain(node) {
  return act(null, async () => {
    await put(path`node/${node.ID}/drain`, {}, { DrainSpec: null, MarkEligible: true });
    return `Cancelled the drain: ${node.Name} is eligible again`;
  });
}

function setEligibility(node, wanted) {
  return act(null, async () => {
    await put(path`node/${node.ID}/eligibility`, {}, { Eligibility: wanted });
    return `Marked ${node.Name} ${wanted}`;
  });
}
