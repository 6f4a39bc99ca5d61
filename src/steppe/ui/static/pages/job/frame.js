// A job's heading and tabs. Each tab gives `watch`, `view` and perhaps `load`.

import { get, path } from "../../core/api.js";
import { to } from "../../core/links.js";
import { allocationList, allocationTable } from "../../parts/allocation-list.js";
import { card, heading, jobLink, link, tabs } from "../../parts/basics.js";
import { jobBadge } from "../../parts/job-table.js";
import { deploymentList } from "../deployments.js";
import { editJobPage } from "../editor.js";
import { evaluationList } from "../evaluations.js";
import { jobActions } from "./actions.js";
import { findJob } from "./address.js";
import { definitionTab } from "./definition.js";
import { explainTab } from "./explain.js";
import { noAllocations, overviewTab } from "./overview.js";
import { timelineTab } from "./timeline.js";
import { versionsTab } from "./versions.js";

const TABS = new Map([
  ["", ["Overview", overviewTab]],
  ["allocations", ["Allocations", allocationsTab]],
  ["timeline", ["Timeline", timelineTab]],
  ["explain", ["Explain", explainTab]],
  ["versions", ["Versions", versionsTab]],
  ["deployments", ["Deployments", deploymentsTab]],
  ["evaluations", ["Evaluations", evaluationsTab]],
  ["definition", ["Definition", definitionTab]],
]);
const SHOWN_IN_OVERVIEW = ["clients", "services", "variables", "dispatch"]; // tabs that Nomad has

export async function jobPage(page) {
  const known = [...TABS.keys(), ...SHOWN_IN_OVERVIEW, "edit"];
  const { id, namespace, tab: name } = await page.load(() => findJob(page, known));
  if (name === "edit") return editJobPage(page, { id, namespace });
  const [label, open] = TABS.get(name) ?? TABS.get("");
  const route = path`job/${id}`;
  const tab = open(page, { id, namespace, route });
  const load = async (answer) => {
    const job = await get(route, { namespace });
    return { job, answer, more: await tab.load?.(answer, job) };
  };
  const entries = [...TABS].map(([slug, [title]]) => [title, to.job(id, namespace, slug)]);
  page.live({ watch: tab.watch, load }, ({ job, answer, more }) => [
    heading({
      trail: [link("/ui/jobs", "Jobs"), job.ParentID && jobLink(job.ParentID, namespace)],
      title: job.ID,
      badges: jobBadge(job),
      actions: jobActions(job),
    }),
    tabs(entries, label),
    tab.view(answer, job, more),
  ]);
}

function allocationsTab(page, { route, namespace }) {
  const list = allocationList(page, `${route}/allocations`, { namespace });
  const view = (answer, job) => card({}, list.view(answer, allocationTable, noAllocations(job)));
  return { watch: list.watch, view };
}

function deploymentsTab(page, { route, namespace }) {
  return deploymentList(page, `${route}/deployments`, namespace);
}

function evaluationsTab(page, { route, namespace }) {
  return evaluationList(page, `${route}/evaluations`, namespace);
}
