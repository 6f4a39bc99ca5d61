// One deployment, with an operator's hand in it.

import { path, put } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, number, short, sum } from "../core/format.js";
import { act } from "./action.js";
import { badge, bar, button, card, inline, muted, when } from "./basics.js";
import { table } from "./table.js";

export const isActive = (deployment) => ["running", "paused"].includes(deployment.Status);

const awaitsPromotion = (group) => group.DesiredCanaries > 0 && !group.Promoted;
const hasHealthyCanaries = (group) => group.HealthyAllocs >= group.DesiredCanaries;

export function deploymentBadge({ Status }) {
  return Status === "running" ? badge(Status, "busy") : badge(Status);
}

/** The servers' own words ask for a promotion whatever the canaries' state, and never age. */
export function description({ Status, StatusDescription, TaskGroups }) {
  if (Status === "successful") return "Its allocations were healthy when it ended";
  if (Status !== "running") return StatusDescription;
  const groups = Object.values(TaskGroups ?? {});
  const waiting = groups.filter(awaitsPromotion);
  if (waiting.length > 0 && waiting.every(hasHealthyCanaries)) return StatusDescription;
  const unhealthy = sum(groups.map((each) => each.UnhealthyAllocs));
  if (unhealthy > 0) return `${counted(unhealthy, "allocation")} turned out unhealthy`;
  return waiting.length > 0 ? "Its canaries are not healthy yet" : StatusDescription;
}

export function rollout(deployment) {
  const { ID, JobVersion, TaskGroups } = deployment;
  const columns = {
    Group: ([name]) => name,
    "Healthy.third": ([, group]) => progress(deployment, [group]),
    "Placed.number": ([, group]) => group.PlacedAllocs,
    "Unhealthy.number": ([, group]) => group.UnhealthyAllocs,
    Canaries: ([, group]) => canaries(group),
    "Auto revert": ([, group]) => (group.AutoRevert ? "yes" : muted("no")),
    Deadline: isActive(deployment) && (([, group]) => when(group.RequireProgressBy)),
  };
  const actions = isActive(deployment) && controls(deployment);
  return card(
    { key: ID, title: `Rollout of version ${JobVersion}`, actions },
    h("p.inline", deploymentBadge(deployment), description(deployment)),
    table(Object.entries(TaskGroups), columns, ([name]) => name),
  );
}

export function progress(deployment, groups = Object.values(deployment.TaskGroups)) {
  const total = (name) => sum(groups.map((each) => each[name]));
  const [healthy, unhealthy] = [total("HealthyAllocs"), total("UnhealthyAllocs")];
  const waiting = Math.max(total("PlacedAllocs") - healthy - unhealthy, 0);
  const label = `${number(healthy)} of ${number(total("DesiredTotal"))}`;
  const parts = [
    ["good", healthy],
    ["bad", unhealthy],
    [isActive(deployment) ? "busy" : "quiet", waiting],
  ];
  return h("div.metered", bar(parts, total("DesiredTotal"), `${label} healthy`), label);
}

function canaries({ DesiredCanaries, PlacedCanaries, Promoted }) {
  if (!DesiredCanaries) return muted("none");
  const placed = `${PlacedCanaries?.length ?? 0} of ${DesiredCanaries}`;
  return inline(placed, Promoted && muted("promoted"));
}

function controls(deployment) {
  const waiting = Object.values(deployment.TaskGroups).filter(awaitsPromotion);
  const isReady = waiting.every(hasHealthyCanaries);
  const promotion = isReady
    ? { kind: "primary", keys: "p" }
    : { disabled: true, title: "The canaries are not all healthy yet" };
  const isPaused = deployment.Status === "paused";
  return [
    waiting.length > 0 && button("Promote", () => promote(deployment), promotion),
    button(isPaused ? "Resume" : "Pause", () => setPaused(deployment, !isPaused)),
    button("Fail", () => fail(deployment), { kind: "danger" }),
  ];
}

function turn(verb, { ID, Namespace }, body) {
  return put(path`deployment/${verb}/${ID}`, { namespace: Namespace }, body);
}

function promote(deployment) {
  const text = `Version ${deployment.JobVersion} will replace the other allocations.`;
  const question = { title: `Promote the canaries of ${deployment.JobID}?`, text, verb: "Promote" };
  return act(question, async () => {
    await turn("promote", deployment, { All: true });
    return `Promoted the canaries of ${deployment.JobID}`;
  });
}

function setPaused(deployment, isPaused) {
  return act(null, async () => {
    await turn("pause", deployment, { Pause: isPaused });
    return `${isPaused ? "Paused" : "Resumed"} deployment ${short(deployment.ID)}`;
  });
}

function fail(deployment) {
  const text = "The rollout ends here. With auto_revert, the last stable version comes back.";
  const title = `Fail the rollout of ${deployment.JobID}?`;
  return act({ title, text, verb: "Fail rollout", danger: true }, async () => {
    const version = (await turn("fail", deployment, {})).RevertedJobVersion;
    const reverted = version === null ? "" : `, and went back to version ${version}`;
    return `Failed deployment ${short(deployment.ID)}${reverted}`;
  });
}
