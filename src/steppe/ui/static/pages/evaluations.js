// The list of evaluations, and one of them.

import { get, path } from "../core/api.js";
import { short } from "../core/format.js";
import { to } from "../core/links.js";
import { session } from "../core/session.js";
import { allocationList, allocationTable } from "../parts/allocation-list.js";
import {
  badge,
  card,
  facts,
  heading,
  idLink,
  inline,
  jobLink,
  link,
  when,
} from "../parts/basics.js";
import { List, statusesIn } from "../parts/list.js";
import { placementFailures } from "../parts/placement.js";
import { empty, emptyList } from "../parts/states.js";
import { table } from "../parts/table.js";

const STATUSES = ["pending", "blocked", "complete", "failed", "canceled"];

export function evaluationList(page, route, namespace, { withJob } = {}) {
  const list = new List(page, {
    route,
    query: { namespace, reverse: true },
    searched: ["ID", "JobID", "TriggeredBy"],
    statuses: statusesIn("Status", STATUSES),
  });
  const columns = {
    ID: (each) => idLink(to.evaluation(each.ID), each.ID),
    Job: withJob && ((each) => jobLink(each.JobID, each.Namespace)),
    Status: badges,
    "Triggered by": (each) => each.TriggeredBy,
    "Priority.number.optional": (each) => each.Priority,
    Created: (each) => when(each.CreateTime),
  };
  const nothing = (withJob ? emptyList : empty)(
    "No evaluations",
    "Run or change a job, and the scheduler makes one.",
  );
  const view = (answer) =>
    card(
      {},
      list.view(answer, (all) => table(all, columns), nothing),
    );
  return { watch: list.watch, view };
}

export function evaluationsPage(page) {
  const chosen = page.query.get("currentEval");
  if (chosen) return evaluationPage(page, chosen);
  const list = evaluationList(page, "evaluations", session.namespace, { withJob: true });
  page.live(list, (answer) => [heading({ title: "Evaluations" }), list.view(answer)]);
}

export function evaluationPage(page, id) {
  const list = allocationList(page, path`evaluation/${id}/allocations`);
  const load = async (answer) => ({ answer, evaluation: await get(path`evaluation/${id}`) });
  const nothing = empty("It placed nothing", "The job's page says what it is waiting for.");
  page.live({ watch: list.watch, load }, ({ answer, evaluation }) => [
    heading({
      trail: [link("/ui/evaluations", "Evaluations")],
      title: `Evaluation ${short(id)}`,
      badges: badges(evaluation),
    }),
    card({}, details(evaluation)),
    placementFailures(evaluation.FailedTGAllocs),
    card({ title: "Allocations" }, list.view(answer, allocationTable, nothing)),
  ]);
}

function badges({ Status, FailedTGAllocs }) {
  const hasFailures = Object.keys(FailedTGAllocs ?? {}).length > 0;
  return inline(badge(Status), hasFailures && badge("placement failures", "warn"));
}

function details(evaluation) {
  const other = (place, id) => id && idLink(place(id), id);
  return facts({
    Job: jobLink(evaluation.JobID, evaluation.Namespace),
    Namespace: evaluation.Namespace,
    "Triggered by": evaluation.TriggeredBy,
    Priority: evaluation.Priority,
    Created: when(evaluation.CreateTime),
    "Waits until": evaluation.WaitUntil && when(evaluation.WaitUntil),
    Node: other(to.node, evaluation.NodeID),
    Deployment: other(to.deployment, evaluation.DeploymentID),
    Previous: other(to.evaluation, evaluation.PreviousEval),
    Next: other(to.evaluation, evaluation.NextEval),
    Blocked: other(to.evaluation, evaluation.BlockedEval),
    Description: evaluation.StatusDescription,
  });
}
