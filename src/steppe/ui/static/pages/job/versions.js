// A job's versions, each with what it changed.

import { h } from "../../core/dom.js";
import { badge, button, card, when } from "../../parts/basics.js";
import { jobDiff } from "../../parts/diff.js";
import { revert } from "./actions.js";

export function versionsTab(page, { namespace, route }) {
  return {
    watch: () => ({ route: `${route}/versions`, query: { namespace, diffs: true } }),
    view: ({ body }, job) => body.Versions.map((each, at) => version(job, each, body.Diffs?.[at])),
  };
}

function version(job, { Version, Stable, Stop, SubmitTime, VersionTag }, diff) {
  const isCurrent = Version === job.Version;
  const back = { kind: "small", "aria-label": `Revert to version ${Version}` };
  const actions = [
    isCurrent && badge("current"),
    Stable && badge("stable"),
    Stop && badge("stopped"),
    VersionTag && badge(VersionTag.Name, "quiet"),
    h("span.muted", when(SubmitTime)),
    !isCurrent && button("Revert", () => revert(job, Version), back),
  ];
  return card(
    { title: `Version ${Version}`, actions },
    h(
      "div.stack",
      VersionTag?.Description && h("p", VersionTag.Description),
      diff ? jobDiff(diff) : h("p.muted", "This is the oldest version that is kept."),
    ),
  );
}
