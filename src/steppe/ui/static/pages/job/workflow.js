// A job's groups as the steps of a workflow.

import { h } from "../../core/dom.js";
import { to } from "../../core/links.js";
import { badge, card, code, link, muted, sentences } from "../../parts/basics.js";
import { table } from "../../parts/table.js";
import { targetOf, toneOfStep, workflowGraph } from "../../parts/workflow-graph.js";

export function hasDependencies(job) {
  return [job, ...job.TaskGroups].some((each) => each.DependsOn?.length > 0);
}

export function workflowTab(page, { id, namespace, route }) {
  const logsOf = (step) => to.jobLogs(id, namespace, { group: step.Group });
  const awaited = (each) => targetOf(each) + (each.Condition ? ` (${each.Condition})` : "");
  const columns = {
    "Step.name": (step) => step.Group,
    State: (step) => badge(step.State, toneOfStep(step.State)),
    "Reason.prose": (step) => step.Reason || muted("–"),
    "Depends on": (step) => step.DependsOn?.map(awaited).join(", ") || muted("–"),
    "Outputs.prose": outputsOf,
    ".end": (step) => link(logsOf(step), "Logs"),
  };
  const view = ({ body: { Steps } }) => [
    card({ key: "graph" }, h("div.scrolls", workflowGraph(Steps, { id, namespace }, logsOf))),
    card(
      { title: "Steps" },
      table(Steps, columns, (step) => step.Group),
    ),
  ];
  return { watch: () => ({ route: `${route}/steps`, query: { namespace } }), view };
}

export function outputsOf({ Outputs }) {
  const lines = Object.entries(Outputs ?? {}).map(([key, value]) => code(`${key}=${value}`));
  return lines.length > 0 ? sentences(lines) : muted("–");
}
