// A job's versions, each with what it changed.

import { get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { badge, button, card, note, when } from "../../parts/basics.js";
import { jobDiff } from "../../parts/diff.js";
import { revert } from "./actions.js";

export function versionsTab(page, { namespace, route }) {
  return {
    watch: () => ({ route: `${route}/versions`, query: { namespace, diffs: true } }),
    load: () => get(`${route}/deployments`, { namespace, filter: 'Status == "failed"' }),
    view: ({ body }, job, failed) =>
      body.Versions.map((each, at) => version(job, each, body.Diffs?.[at], failed)),
  };
}

function version(job, shown, diff, failedRollouts) {
  const { Version, Stable, Stop, SubmitTime, VersionTag, JobModifyIndex } = shown;
  const failure = failedRollouts.find((each) => each.JobVersion === Version);
  // The servers store an automatic revert in the commit that fails the rollout.
  const undone = failedRollouts.find((each) => each.ModifyIndex === JobModifyIndex);
  const isCurrent = Version === job.Version;
  const back = { kind: "small", "aria-label": `Revert to version ${Version}` };
  const actions = [
    isCurrent && badge("current"),
    Stable && badge("stable"),
    failure && badge("failed"),
    Stop && badge("stopped"),
    VersionTag && badge(VersionTag.Name, "quiet"),
    h("span.muted", when(SubmitTime)),
    // To revert to a stopped version would only stop the job.
    !isCurrent && !Stop && button("Revert", () => revert(job, shown, Boolean(failure)), back),
  ];
  return card(
    { title: `Version ${Version}`, actions },
    h(
      "div.stack",
      failure && note("bad", `Its rollout failed: ${failure.StatusDescription}.`),
      undone &&
        note("warn", `auto_revert made this version when version ${undone.JobVersion} failed.`),
      VersionTag?.Description && h("p", VersionTag.Description),
      diff ? jobDiff(diff) : h("p.muted", "This is the oldest version that is kept."),
    ),
  );
}
