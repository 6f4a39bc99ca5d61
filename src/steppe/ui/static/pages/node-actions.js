// What an operator can do to a node.

import { ApiError, get, path, put } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, NANOSECONDS } from "../core/format.js";
import { act, lookFirst } from "../parts/action.js";
import { button, checkbox, field, jobLink, note, select, sentences } from "../parts/basics.js";

const MOST_STRANDED = 10; // more would push the warning itself out of view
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

/** A note on the groups from `node/:id/drain`, if there are any. */
export function stranded(text, groups) {
  const told = ({ JobID, Namespace, Group, Copies }) => [
    jobLink(JobID, Namespace),
    `: ${counted(Copies, "allocation")} of group "${Group}"`,
  ];
  const hidden = groups.length - MOST_STRANDED;
  const rest = hidden > 0 ? [`And ${counted(hidden, "more group")}`] : [];
  const shown = [...groups.slice(0, MOST_STRANDED).map(told), ...rest];
  return groups.length > 0 && note("bad", h("b", text), sentences(shown));
}

export function editMeta(node, key = "") {
  const seen = new Map(key ? [[key, node.Meta[key]]] : []);
  const name = { name: "key", value: key, required: true, readonly: Boolean(key) };
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  };
  const value = {
    name: "value",
    value: seen.get(key),
    rows: 2,
    autofocus: Boolean(key),
    onkeydown,
  };
  const fields = [
    field("Key", h("input.mono", { ...name, autocomplete: "off" })),
    field("Value", h("textarea.mono", value), "Shift+Enter begins a new line."),
  ];
  const text = "It takes effect at once, and outlives a restart of the agent.";
  return act({ title: `Metadata of ${node.Name}`, text, fields, verb: "Save" }, async (given) => {
    const chosen = given.key.trim();
    await updateMeta(node, chosen, given.value, seen, "Save again to write yours.");
    return `Set ${chosen} on ${node.Name}`;
  });
}

export function removeMeta(node, key) {
  const text = "Jobs that require it will no longer fit this node.";
  const title = `Remove ${key} from ${node.Name}?`;
  return act({ title, text, verb: "Remove", danger: true }, async () => {
    await updateMeta(node, key, null, new Map([[key, node.Meta[key]]]), "It was kept.");
    return `Removed ${key} from ${node.Name}`;
  });
}

/** Refuses to replace a value that is not in `seen`, which then has it. */
async function updateMeta(node, key, value, seen, advice) {
  const query = { node_id: node.ID };
  const { Meta } = await get("client/metadata", query);
  const held = Object.hasOwn(Meta, key) ? Meta[key] : null;
  if (held !== (seen.get(key) ?? null) && held !== value) {
    const change = seen.has(key) ? "was changed meanwhile to" : "is already set to";
    seen.set(key, held);
    const news = held === null ? "was removed meanwhile" : `${change} "${held}"`;
    throw new ApiError(409, `${key} ${news}. ${advice}`);
  }
  await put("client/metadata", query, { Meta: { [key]: value } });
}

async function drain(node) {
  const outlook = await lookFirst(get(path`node/${node.ID}/drain`));
  if (!outlook) return;
  const fields = [
    field(
      "Deadline",
      select(DEADLINES, { name: "seconds", autofocus: true }),
      "Then, what is left is stopped.",
    ),
    checkbox("keepsSystemJobs", "Leave system jobs running"),
  ];
  const text =
    "Its allocations stop here, and start on other nodes that have room. It takes no new ones.";
  const more = stranded("No other node has room for this, so it may go down:", outlook.AtRisk);
  const title = `Drain ${node.Name}?`;
  const question = { title, text, more, fields, verb: "Drain", danger: true };
  return act(question, async ({ seconds, keepsSystemJobs }) => {
    const spec = { Deadline: seconds * NANOSECONDS, IgnoreSystemJobs: Boolean(keepsSystemJobs) };
    await put(path`node/${node.ID}/drain`, {}, { DrainSpec: spec });
    return `Draining ${node.Name}`;
  });
}

function cancelDrain(node) {
  const text = "The allocations that are still here stay. Those that have left do not come back.";
  const more = checkbox("isEligible", "Let it take new work again", { checked: true });
  const question = { title: `End the drain of ${node.Name}?`, text, more, verb: "End the drain" };
  return act(question, async ({ isEligible }) => {
    const body = { DrainSpec: null, MarkEligible: Boolean(isEligible) };
    await put(path`node/${node.ID}/drain`, {}, body);
    return `Cancelled the drain: ${node.Name} ${isEligible ? "is eligible again" : "stays ineligible"}`;
  });
}

function setEligibility(node, wanted) {
  return act(null, async () => {
    await put(path`node/${node.ID}/eligibility`, {}, { Eligibility: wanted });
    return `Marked ${node.Name} ${wanted}`;
  });
}
