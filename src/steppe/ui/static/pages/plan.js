// What the scheduler would do with a job.

import { h } from "../core/dom.js";
import { counted, inZone } from "../core/format.js";
import { badge, inline, muted, note } from "../parts/basics.js";
import { jobDiff } from "../parts/diff.js";
import { placementFailures } from "../parts/placement.js";

const UPDATES = {
  Place: ["to place", "good"],
  Canary: ["to try as canary", "busy"],
  InPlaceUpdate: ["to update in place", "busy"],
  DestructiveUpdate: ["to replace", "warn"],
  Migrate: ["to migrate", "warn"],
  Stop: ["to stop", "bad"],
  Ignore: ["left alone", "quiet"],
};

export function planView(plan, { Periodic }) {
  const { Annotations, Diff, FailedTGAllocs, NextPeriodicLaunch, Warnings } = plan;
  const launch = NextPeriodicLaunch && inZone(NextPeriodicLaunch, Periodic?.TimeZone);
  const evicted = Annotations.PreemptedAllocs?.length;
  return [
    Warnings && h("pre.note.warn", Warnings),
    placementFailures(FailedTGAllocs),
    evicted > 0 && note("warn", `This evicts ${counted(evicted, "allocation")} of other jobs.`),
    launch && h("p", `Its next launch would be at ${launch}.`),
    Object.entries(Annotations.DesiredTGUpdates ?? {}).map(groupUpdates),
    jobDiff(Diff),
  ];
}

function groupUpdates([group, counts]) {
  const badges = Object.entries(UPDATES)
    .filter(([name]) => counts[name])
    .map(([name, [label, tone]]) => badge(`${counts[name]} ${label}`, tone));
  return inline(h("b", group), badges.length > 0 ? badges : muted("nothing to do"));
}
