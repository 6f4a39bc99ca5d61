// What an operator can do to a job.

import { get, ifPresent, parseExactly, path, put, remove } from "../../core/api.js";
import { counted } from "../../core/format.js";
import { to } from "../../core/links.js";
import { navigate } from "../../core/router.js";
import { act, lookFirst } from "../../parts/action.js";
import { button, checkbox, linkButton, note } from "../../parts/basics.js";
import { isTemplate } from "../../parts/job-table.js";
import { quoted } from "../../parts/list.js";

export function jobActions(job) {
  const edit = linkButton("Edit", to.job(job.ID, job.Namespace, "edit"), { keys: "e" });
  if (job.Stop) {
    return [
      edit,
      button("Purge", () => purge(job), { kind: "danger" }),
      button("Start", () => start(job), { kind: "primary", keys: "s" }),
    ];
  }
  const awaitsDispatch = job.ParameterizedJob && !job.Dispatched;
  return [
    job.Periodic && !awaitsDispatch && button("Launch now", () => launch(job)),
    edit,
    button("Stop", () => stop(job), { kind: "danger", keys: "x" }),
  ];
}

/** For a question: other namespaces may hold a job of the same name. */
export function named(id, namespace) {
  return namespace === "default" ? id : `${id} in namespace ${namespace}`;
}

export function revert(job, target, hasFailed) {
  const { ID, Namespace } = job;
  const version = target.Version;
  const text = `Version ${version} is submitted again, as a new version.`;
  const more = surprises(job, target, hasFailed).map((each) => note("warn", each));
  const title = `Revert ${named(ID, Namespace)} to version ${version}?`;
  return act({ title, text, more, verb: "Revert", danger: true }, async () => {
    const body = { JobVersion: version, EnforcePriorVersion: job.Version };
    await put(path`job/${ID}/revert`, { namespace: Namespace }, body);
    navigate(to.job(ID, Namespace)); // where its rollout is
    return `Submitted version ${version} of ${ID} again`;
  });
}

/** What a revert does besides changing what runs. */
function surprises(job, target, hasFailed) {
  const counts = new Map(job.TaskGroups.map((each) => [each.Name, each.Count]));
  const recounted = target.TaskGroups.filter(
    (each) => (counts.get(each.Name) ?? each.Count) !== each.Count,
  );
  const awaitsYou = target.TaskGroups.some(({ Update }) => Update?.Canary && !Update.AutoPromote);
  return [
    hasFailed && `The rollout of version ${target.Version} failed.`,
    job.Stop && "The job is stopped, and this starts it.",
    !job.Stop &&
      awaitsYou &&
      `It begins with canaries: version ${job.Version} serves until you promote them.`,
    ...recounted.map(
      ({ Name, Count }) =>
        `The count of group "${Name}" goes from ${counts.get(Name)} to ${Count}.`,
    ),
  ].filter(Boolean);
}

/** The jobs that it has launched, and which have not ended. Null if they cannot be read. */
async function unfinishedRuns(job) {
  if (!isTemplate(job)) return [];
  const filter = `ParentID == ${quoted(job.ID)} and Status != "dead" and Stop == false`;
  return lookFirst(get("jobs", { namespace: job.Namespace, prefix: `${job.ID}/`, filter }));
}

/** Stop or purge the version that is on show, and with it, if asked, the runs that were counted. */
async function end(job, { verb, text, query, done }) {
  const { ID, Namespace: namespace } = job;
  const runs = await unfinishedRuns(job);
  if (!runs) return;
  const unfinished = counted(runs.length, "unfinished run");
  const more = runs.length > 0 && [
    note("warn", `It has ${unfinished}, which this alone does not stop.`),
    checkbox("withRuns", `Also stop its ${unfinished}`),
  ];
  const title = `${verb} ${named(ID, namespace)}?`;
  return act({ title, text, more, verb: `${verb} job`, danger: true }, async ({ withRuns }) => {
    await remove(path`job/${ID}`, { namespace, cas: job.JobModifyIndex, ...query });
    if (query?.purge) navigate("/ui/jobs");
    if (runs.length === 0) return `${done} ${ID}`;
    if (!withRuns) return `${done} ${ID}, but not its ${unfinished}`;
    for (const run of runs) await remove(path`job/${run.ID}`, { namespace });
    return `${done} ${ID}, and stopped its ${unfinished}`;
  });
}

function stop(job) {
  const effect = isTemplate(job) ? "It launches no more runs." : "All its allocations stop.";
  const text = `${effect} The job is kept, and can be started again.`;
  return end(job, { verb: "Stop", text, done: "Stopped" });
}

function purge(job) {
  const text = "The job and all its versions are deleted for good.";
  return end(job, { verb: "Purge", text, query: { purge: true }, done: "Purged" });
}

function start({ ID, Namespace: namespace, Version, JobModifyIndex }) {
  const text = "It runs again as it was when it was stopped.";
  return act({ title: `Start ${named(ID, namespace)}?`, text, verb: "Start job" }, async () => {
    const [job, submission] = await Promise.all([
      get(path`job/${ID}`, { namespace }, { parse: parseExactly }),
      ifPresent(get(path`job/${ID}/submission`, { namespace, version: Version })),
    ]);
    const body = { Job: { ...job, Stop: false }, Submission: submission };
    await put("jobs", { namespace }, { ...body, EnforceIndex: true, JobModifyIndex });
    return `Started ${ID}`;
  });
}

async function launch(job) {
  const { ID, Namespace, Periodic } = job;
  const runs = Periodic.ProhibitOverlap ? await unfinishedRuns(job) : [];
  if (!runs) return;
  const overlaps = runs.length > 0;
  const text = "It runs once now, whatever its schedule says.";
  const warning = `It has ${counted(runs.length, "unfinished run")}. This launch overlaps that, although the job sets prohibit_overlap.`;
  const more = overlaps && note("warn", warning);
  const title = `Launch ${named(ID, Namespace)} now?`;
  return act({ title, text, more, verb: "Launch", danger: overlaps }, async () => {
    await put(path`job/${ID}/periodic/force`, { namespace: Namespace });
    return `Launched ${ID}`;
  });
}
