// A job's health, as the servers judge it. No page works one out for itself.

import { h } from "../core/dom.js";
import { counted, number } from "../core/format.js";
import { badge, bar, muted } from "./basics.js";

// The worst first, each with its tone.
export const HEALTHS = {
  failing: "bad",
  "needs-you": "warn",
  degraded: "warn",
  waiting: "busy",
  healthy: "good",
  idle: "quiet",
  finished: "quiet",
  stopped: "quiet",
};
// A filter. Launched jobs are on their parent's page, as long as there is one.
export const TOP_LEVEL = 'ParentID == "" or Orphaned == true';

export const inWords = (health) => health.replace("-", " ");

/** For an answer of `job/:id/health`, or a row of `jobs/health`. */
export function healthBadge({ Health }) {
  return badge(inWords(Health), HEALTHS[Health]);
}

/** How many of the wanted copies work: of a job, or of one of its groups. */
export function copiesBar({ Wanted, Ready, Complete, Failed }) {
  if (Wanted === 0) return muted("none");
  const label = `${number(Ready + Complete)} of ${number(Wanted)}`;
  const parts = [
    ["good", Ready],
    ["quiet", Complete],
    ["bad", Failed],
  ];
  return h(
    "div.metered",
    bar(parts, Wanted, `${label} ready or complete`),
    label,
    Complete > 0 && muted(Ready > 0 ? `${number(Complete)} complete` : "complete"),
    Failed > 0 && h("span.toned.bad", `${number(Failed)} failed`),
  );
}

export function copiesOrRuns(job) {
  if (!(job.Periodic || job.ParameterizedJob)) return copiesBar(job);
  return muted(job.UnfinishedRuns ? counted(job.UnfinishedRuns, "unfinished run") : "no run now");
}
