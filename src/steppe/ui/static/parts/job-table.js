// Jobs as a table, and the words for a job's kind.

import { h } from "../core/dom.js";
import { badge, inline, jobLink, when } from "./basics.js";
import { copiesOrRuns, healthBadge } from "./health.js";
import { table } from "./table.js";

/** For rows of `jobs/health`. */
export function jobTable(jobs, { isBrief } = {}) {
  const columns = {
    "Health.tight": healthBadge,
    "Name.subject": nameAndCause,
    "Copies.quarter": copiesOrRuns,
    "Namespace.optional": (job) => job.Namespace,
    "Type.optional": !isBrief && kindOf,
    "Priority.number.optional": !isBrief && ((job) => job.Priority),
    "Submitted.tight.optional": (job) => when(job.SubmitTime),
  };
  return table(jobs, columns, (job) => `${job.ID}@${job.Namespace}`);
}

function nameAndCause({ ID, Namespace, Orphaned, Cause }) {
  const name = jobLink(ID, Namespace);
  return [
    Orphaned ? inline(name, badge("its parent is gone", "warn")) : name,
    Cause && h("p.cause", { title: Cause }, Cause),
  ];
}

export function isTemplate(job) {
  return Boolean(job.Periodic || (job.ParameterizedJob && !job.Dispatched));
}

export function kindOf(job) {
  if (!isTemplate(job)) return job.Type;
  return `${job.Periodic ? "periodic" : "parameterized"} ${job.Type}`;
}
