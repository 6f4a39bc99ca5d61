// What an operator can do to a job.

import { get, ifPresent, parseExactly, path, put, remove } from "../../core/api.js";
import { to } from "../../core/links.js";
import { navigate } from "../../core/router.js";
import { act } from "../../parts/action.js";
import { button, linkButton } from "../../parts/basics.js";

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
function named(id, namespace) {
  return namespace === "default" ? id : `${id} in namespace ${namespace}`;
}

export function revert({ ID, Namespace, Version: current }, version) {
  const text = `Version ${version} is submitted again as a new version, and rolls out as usual.`;
  const title = `Revert ${named(ID, Namespace)} to version ${version}?`;
  return act({ title, text, verb: "Revert", danger: true }, async () => {
    const body = { JobVersion: version, EnforcePriorVersion: current };
    await put(path`job/${ID}/revert`, { namespace: Namespace }, body);
    return `Reverted ${ID} to version ${version}`;
  });
}

function stop({ ID, Namespace }) {
  const text = "All its allocations stop. The job is kept, and can be started again.";
  const title = `Stop ${named(ID, Namespace)}?`;
  return act({ title, text, verb: "Stop job", danger: true }, async () => {
    await remove(path`job/${ID}`, { namespace: Namespace });
    return `Stopped ${ID}`;
  });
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

function purge({ ID, Namespace }) {
  const text = "The job and all its versions are deleted for good.";
  const title = `Purge ${named(ID, Namespace)}?`;
  return act({ title, text, verb: "Purge job", danger: true }, async () => {
    await remove(path`job/${ID}`, { namespace: Namespace, purge: true });
    navigate("/ui/jobs");
    return `Purged ${ID}`;
  });
}

function launch({ ID, Namespace }) {
  const text = "It runs once now, whatever its schedule says.";
  return act({ title: `Launch ${named(ID, Namespace)} now?`, text, verb: "Launch" }, async () => {
    await put(path`job/${ID}/periodic/force`, { namespace: Namespace });
    return `Launched ${ID}`;
  });
}
