// What an operator can do to a job's copies and runs: scale, restart, move, dispatch and rerun.

import { ApiError, CONFLICT, get, path, put } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { counted } from "../../core/format.js";
import { to } from "../../core/links.js";
import { act, lookFirst } from "../../parts/action.js";
import { button, field, linkButton, select, sentences } from "../../parts/basics.js";
import { isTemplate } from "../../parts/job-table.js";
import { toast } from "../../parts/toast.js";
import { named } from "./actions.js";
import { restart } from "./restart.js";

export function isBatch({ Type }) {
  return Type === "batch" || Type === "sysbatch";
}

export function jobOperations(job) {
  const offer = (label, operation) => button(label, () => operation(job));
  if (job.Stop) return null;
  if (job.ParameterizedJob && !job.Dispatched) {
    const form = to.job(job.ID, job.Namespace, "dispatch");
    return linkButton("Dispatch", form, { kind: "primary", keys: "d" });
  }
  if (isTemplate(job)) return null;
  if (isBatch(job)) return job.Status === "dead" && offer("Run again", rerun);
  const isService = job.Type === "service";
  return [
    isService && offer("Scale", scale),
    offer("Restart", restart),
    offer("Redeploy", redeploy),
    isService && offer("Rebalance", rebalance),
  ];
}

/** Send a request for the job as the user saw it. The agent refuses if it has changed since. */
function send({ ID, Namespace, JobModifyIndex }, operation, body) {
  const route = `${path`job/${ID}`}/${operation}`;
  return put(route, { namespace: Namespace }, { ...body, JobModifyIndex }).catch((error) => {
    if (!error.message.startsWith("Enforcing job modify index")) throw error;
    throw new ApiError(CONFLICT, "The job has changed meanwhile, so nothing was done. Look again.");
  });
}

function scale(job) {
  const groups = job.TaskGroups;
  const range = ({ Scaling }) => (Scaling ? `, from ${Scaling.Min} to ${Scaling.Max}` : "");
  const labelOf = (group) => `${group.Name} (now ${group.Count}${range(group)})`;
  const choices = groups.map((each) => [each.Name, labelOf(each)]);
  const count = { name: "count", type: "number", min: 0, required: true, autofocus: true };
  const fields = [
    field("Group", select(choices, { name: "group" })),
    field("New count", h("input", count)),
  ];
  const text = "This makes a new version of the job. Its job file keeps the count that it has.";
  const title = `Scale ${named(job.ID, job.Namespace)}?`;
  return act({ title, text, fields, verb: "Scale" }, async (answers) => {
    const [Group, Count] = [answers.group, Number(answers.count)];
    await send(job, "scale", { Target: { Group }, Count, Message: "scaled in the web UI" });
    return `Set the count of ${Group} to ${Count}`;
  });
}

function redeploy(job) {
  const text =
    `Version ${job.Version} is submitted again, unchanged. Every allocation is replaced as the ` +
    "job's update block says, and pulls its images first.";
  const title = `Redeploy ${named(job.ID, job.Namespace)}?`;
  return act({ title, text, verb: "Redeploy", danger: true }, async () => {
    await send(job, "redeploy");
    return `Submitted a new version of ${job.ID}`;
  });
}

async function rebalance(job) {
  const [route, query] = [path`job/${job.ID}/rebalance`, { namespace: job.Namespace }];
  const plan = await lookFirst(get(route, query));
  if (!plan) return;
  const [Moves, fixed] = [plan.Moves ?? [], plan.FixedGroups ?? []];
  const kept = fixed.length > 0 ? ` These groups stay with their data: ${fixed.join(", ")}.` : "";
  if (Moves.length === 0) return toast(`No move would improve the spread of ${job.ID}.${kept}`);
  const moves = Moves.map((each) => `${each.Name}: ${each.FromNodeName} to ${each.ToNodeName}`);
  const question = {
    title: `Rebalance ${named(job.ID, job.Namespace)}?`,
    text: `These allocations are replaced on other nodes, as the migrate block says.${kept}`,
    more: h("div.listing", { tabindex: 0 }, sentences(moves)),
    verb: "Rebalance",
  };
  return act(question, async () => {
    await put(route, query, { Moves });
    return `Began ${counted(Moves.length, "move")}`;
  });
}

function rerun(job) {
  const choices = [
    ["", "All of it, as a new version"],
    ["failed", "Only what failed or was skipped"],
  ];
  const fields = field("What to run", select(choices, { name: "part" }));
  const text = "The finished run stays in the job's history.";
  const title = `Run ${named(job.ID, job.Namespace)} again?`;
  return act({ title, text, fields, verb: "Run again" }, async ({ part }) => {
    await send(job, "rerun", { Failed: part === "failed" });
    return `Submitted ${job.ID} again`;
  });
}
