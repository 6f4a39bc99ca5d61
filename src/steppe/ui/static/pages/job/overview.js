// A job at a glance: what is wrong, its rollout, its groups, services and newest allocations.

import { get, settled } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { bytes, megahertz, MIB, sum } from "../../core/format.js";
import { to } from "../../core/links.js";
import { allocationTable } from "../../parts/allocation-list.js";
import { card, code, facts, link, muted, note, sentences, when } from "../../parts/basics.js";
import { causes } from "../../parts/causes.js";
import { copiesBar } from "../../parts/health.js";
import { isTemplate, jobTable, kindOf } from "../../parts/job-table.js";
import { quoted } from "../../parts/list.js";
import { isActive, rollout } from "../../parts/rollout.js";
import {
  Checks,
  consulInstances,
  declaredServices,
  ingressProxies,
  servicesCard,
} from "../../parts/services.js";
import { empty, unlessFailed } from "../../parts/states.js";
import { pairsTable, table } from "../../parts/table.js";

const NEWEST = 10;
const MOST_EXPLAINED = 500; // each explanation looks at every allocation, and is made at each change
const MOST_CHECKED = 6; // allocations whose nodes are asked for their checks

export function overviewTab(page, { id, namespace, route }) {
  const newest = { namespace, per_page: NEWEST, reverse: true };
  const launched = { ...newest, sort: "submitted", filter: `ParentID == ${quoted(id)}` };
  const checks = new Checks(page);
  const proxiesFor = ingressProxies(page);
  const load = async ({ body: health }, job) => {
    const declared = isTemplate(job) ? [] : declaredServices(job.TaskGroups);
    const [deployment, listed, registered, explanation] = await Promise.all([
      get(`${route}/deployment`, { namespace }),
      isTemplate(job)
        ? settled(get("jobs/health", launched))
        : get(`${route}/allocations`, { ...newest, resources: declared.length > 0 }),
      declared.some((each) => each.Provider === "nomad") ? instances(route, namespace) : [],
      health.Wanted <= MOST_EXPLAINED
        ? get(`${route}/explain`, { namespace, history: false })
        : null,
    ]);
    const all = [...registered, ...consulInstances(declared, listed)];
    checks.of(declared, [...new Set(all.map((each) => each.AllocID))].slice(0, MOST_CHECKED));
    const isPartial = new Set(all.map((each) => each.AllocID)).size < health.Ready;
    const services = () => [
      servicesCard(declared, all, {
        proxies: proxiesFor(declared, namespace),
        withAllocation: true,
        isPartial,
      }),
      checks.view({ withAllocation: true }),
    ];
    return { deployment, listed, explanation, services };
  };
  return { watch: () => ({ route: `${route}/health`, query: { namespace } }), load, view };
}

/** Some of them, and first those that do not pass. */
async function instances(route, namespace) {
  const some = (filter) => get(`${route}/services`, { namespace, per_page: NEWEST, filter });
  return (await Promise.all(['Health != "passing"', 'Health == "passing"'].map(some))).flat();
}

export function noAllocations(job) {
  if (job.Stop) return empty("No allocations", "Start the job to run it again.");
  if (isTemplate(job)) return empty("No allocations", "Look at the jobs that this one launches.");
  return empty("No allocations", "The Explain tab says what the job is waiting for.");
}

function view({ body: health }, job, { deployment, listed, explanation, services }) {
  const isNews = deployment && (isActive(deployment) || deployment.Status === "failed");
  return [
    health.Orphaned && note("warn", `The job that launched this one, ${job.ParentID}, is gone.`),
    causes(explanation, health),
    card({}, details(job), about(job.UI)),
    isNews && rollout(deployment),
    groups(job, health),
    services(),
    isTemplate(job) ? launches(job, listed) : allocations(job, listed),
    explanation && situation(job, explanation),
    Object.keys(job.Meta ?? {}).length > 0 && card({ title: "Metadata" }, pairsTable(job.Meta)),
  ];
}

function details(job) {
  const schedule =
    job.Periodic && [job.Periodic.Spec, ...(job.Periodic.Specs ?? [])].filter(Boolean);
  return facts({
    Namespace: job.Namespace,
    Name: job.Name !== job.ID && job.Name,
    Type: kindOf(job),
    Schedule: schedule && [code(schedule.join(", ")), ` in ${job.Periodic.TimeZone || "UTC"}`],
    Version: job.Version,
    Priority: job.Priority,
    Datacenters: job.Datacenters.join(", "),
    "Node pool": job.NodePool,
    Submitted: when(job.SubmitTime),
  });
}

/** The job's `ui` block. Only a web address becomes a link. */
function about(block) {
  const external = ({ Label, Url }) =>
    /^https?:\/\//i.test(Url)
      ? h("a", { href: Url, target: "_blank", rel: "noreferrer" }, Label)
      : h("span", `${Label}: ${Url}`);
  return block && h("p.inline.about", h("span", block.Description), block.Links?.map(external));
}

function situation(job, { Job }) {
  const actions = link(to.job(job.ID, job.Namespace, "explain"), "Explain each allocation");
  return card({ title: "Situation", actions }, h("div.stack", sentences(Job)));
}

function groups(job, { Groups }) {
  const total = (group, name) => sum(group.Tasks.map((task) => task.Resources?.[name] ?? 0));
  const columns = {
    "Group.name": (group) => group.Name,
    "Count.number.optional": (group) => group.Count,
    "Copies.third":
      !isTemplate(job) &&
      (({ Name }) => (Object.hasOwn(Groups, Name) ? copiesBar(Groups[Name]) : muted("none"))),
    Tasks: (group) => group.Tasks.map((task) => task.Name).join(", "),
    "CPU each.number": (group) => megahertz(total(group, "CPU")),
    "Memory each.number": (group) => bytes(total(group, "MemoryMB") * MIB),
  };
  return card(
    { title: "Groups" },
    table(job.TaskGroups, columns, (group) => group.Name),
  );
}

function allocations(job, newest) {
  const actions = link(to.job(job.ID, job.Namespace, "allocations"), "All allocations");
  const body = newest.length > 0 ? allocationTable(newest) : noAllocations(job);
  return card({ title: "Newest allocations", actions }, body);
}

function launches(job, children) {
  const advice = job.Periodic
    ? "Wait for its schedule, or launch it now."
    : ["Dispatch it, here or with ", code("steppe job dispatch"), "."];
  const search = new URLSearchParams({ search: `${job.ID}/`, namespace: job.Namespace });
  return card(
    { title: "Latest launches", actions: link(`/ui/jobs?${search}`, "All launches") },
    unlessFailed(children, (all) => (all.length ? jobTable(all) : empty("No launches", advice))),
  );
}
