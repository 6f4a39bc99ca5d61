// A job's heading and tabs. Each tab gives `watch`, `view` and perhaps `load`.

import { get, ifPresent, path } from "../../core/api.js";
import { to } from "../../core/links.js";
import { allocationList, allocationTable } from "../../parts/allocation-list.js";
import { badge, card, heading, jobLink, link, tabs } from "../../parts/basics.js";
import { healthBadge } from "../../parts/health.js";
import { isTemplate } from "../../parts/job-table.js";
import { deploymentList } from "../deployments.js";
import { editJobPage } from "../editor.js";
import { evaluationList } from "../evaluations.js";
import { jobActions } from "./actions.js";
import { findJob } from "./address.js";
import { definitionTab } from "./definition.js";
import { dispatchPage } from "./dispatch.js";
import { explainTab } from "./explain.js";
import { logsTab } from "./logs.js";
import { metricsTab } from "./metrics.js";
import { isBatch, jobOperations } from "./operations.js";
import { noAllocations, overviewTab } from "./overview.js";
import { runsTab } from "./runs.js";
import { actionsOf, actionsTab } from "./task-actions.js";
import { timelineTab } from "./timeline.js";
import { versionsTab } from "./versions.js";
import { hasDependencies, workflowTab } from "./workflow.js";

const runsItself = (job) => !isTemplate(job);
// Each is a label, the tab, and perhaps a test for the jobs that it is offered to.
const TABS = new Map([
  ["", ["Overview", overviewTab]],
  ["workflow", ["Workflow", workflowTab, (job) => runsItself(job) && hasDependencies(job)]],
  ["runs", ["Runs", runsTab, isBatch]],
  ["allocations", ["Allocations", allocationsTab, runsItself]],
  ["logs", ["Logs", logsTab]],
  ["metrics", ["Metrics", metricsTab, runsItself]],
  ["actions", ["Actions", actionsTab, (job) => runsItself(job) && actionsOf(job).length > 0]],
  ["timeline", ["Timeline", timelineTab, runsItself]],
  ["explain", ["Explain", explainTab]],
  ["versions", ["Versions", versionsTab]],
  ["deployments", ["Deployments", deploymentsTab, (job) => !isBatch(job)]],
  ["evaluations", ["Evaluations", evaluationsTab]],
  ["definition", ["Definition", definitionTab]],
]);
const SHOWN_IN_OVERVIEW = ["clients", "services", "variables"]; // tabs that Nomad has
const OUTLIVE_THE_JOB = ["runs", "logs"];
const FORMS = new Map([
  ["edit", editJobPage],
  ["dispatch", dispatchPage],
]);
const JOBS = link("/ui/jobs", "Jobs");

export async function jobPage(page) {
  const known = [...TABS.keys(), ...SHOWN_IN_OVERVIEW, ...FORMS.keys()];
  const { id, namespace, tab: name } = await page.load(() => findJob(page, known));
  if (FORMS.has(name)) return FORMS.get(name)(page, { id, namespace });
  const place = { id, namespace, route: path`job/${id}` };
  const isCollected = await page.load(() => hasOnlyRuns(place));
  return (isCollected ? showRuns : showJob)(page, place, name);
}

function showJob(page, place, name) {
  const { id, namespace, route } = place;
  const [label, open] = TABS.get(name) ?? TABS.get("");
  const tab = open(page, place);
  const load = async (answer) => {
    const read = (each) => get(each, { namespace });
    const [job, health] = await Promise.all([read(route), read(`${route}/health`)]);
    return { job, health, answer, more: await tab.load?.(answer, job) };
  };
  const entries = (job) =>
    [...TABS]
      .filter(([slug, [, , isOffered]]) => slug === name || (isOffered?.(job) ?? true))
      .map(([slug, [title]]) => [title, to.job(id, namespace, slug)]);
  page.live({ watch: tab.watch, load }, ({ job, health, answer, more }) => [
    heading({
      trail: [JOBS, job.ParentID && jobLink(job.ParentID, namespace)],
      title: job.ID,
      badges: healthBadge(health),
      actions: [jobOperations(job), jobActions(job)],
    }),
    tabs(entries(job), label),
    tab.view(answer, job, more),
  ]);
}

/** A batch job's runs and their logs are kept after the job itself has been collected. */
async function hasOnlyRuns({ route, namespace }) {
  if (await ifPresent(get(`${route}/summary`, { namespace }))) return false;
  return Boolean(await ifPresent(get(`${route}/runs`, { namespace, per_page: 1 })));
}

function showRuns(page, place, name) {
  const { id, namespace } = place;
  const [label, open] = TABS.get(OUTLIVE_THE_JOB.includes(name) ? name : "runs");
  const tab = open(page, place);
  const load = async (answer) => ({ answer, more: await tab.load?.() });
  const entries = OUTLIVE_THE_JOB.map((slug) => [TABS.get(slug)[0], to.job(id, namespace, slug)]);
  page.live({ watch: tab.watch, load }, ({ answer }) => [
    heading({ trail: [JOBS], title: id, badges: badge("collected") }),
    tabs(entries, label),
    tab.view(answer),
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
