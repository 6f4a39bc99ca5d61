// The list of deployments, and one of them.

import { get, path } from "../core/api.js";
import { short } from "../core/format.js";
import { to } from "../core/links.js";
import { session } from "../core/session.js";
import { allocationList, allocationTable } from "../parts/allocation-list.js";
import { card, heading, idLink, jobLink, link, when } from "../parts/basics.js";
import { List, statusesIn } from "../parts/list.js";
import { deploymentBadge, description, progress, rollout } from "../parts/rollout.js";
import { empty, emptyList } from "../parts/states.js";
import { table } from "../parts/table.js";

const STATUSES = ["running", "paused", "successful", "failed", "cancelled"];

export function deploymentList(page, route, namespace, { withJob } = {}) {
  const list = new List(page, {
    route,
    query: { namespace, reverse: true },
    searched: ["ID", "JobID"],
    statuses: statusesIn("Status", STATUSES),
  });
  const columns = {
    ID: (each) => idLink(to.deployment(each.ID), each.ID),
    Job: withJob && ((each) => jobLink(each.JobID, each.Namespace)),
    "Version.number": (each) => each.JobVersion,
    Status: deploymentBadge,
    Healthy: (each) => progress(each),
    "Description.prose": description,
    Started: (each) => when(each.CreateTime),
  };
  const nothing = (withJob ? emptyList : empty)(
    "No deployments",
    "Run a service job, or change one, to start a rollout.",
  );
  const view = (answer) =>
    card(
      {},
      list.view(answer, (all) => table(all, columns), nothing),
    );
  return { watch: list.watch, view };
}

export function deploymentsPage(page) {
  const list = deploymentList(page, "deployments", session.namespace, { withJob: true });
  page.live(list, (answer) => [heading({ title: "Deployments" }), list.view(answer)]);
}

export function deploymentPage(page, id) {
  const list = allocationList(page, path`deployment/allocations/${id}`);
  const load = async (answer) => ({ answer, deployment: await get(path`deployment/${id}`) });
  const nothing = empty("No allocations", "The job's page says what it is waiting for.");
  page.live({ watch: list.watch, load }, ({ answer, deployment }) => [
    heading({
      trail: [link("/ui/jobs", "Jobs"), jobLink(deployment.JobID, deployment.Namespace)],
      title: `Deployment ${short(id)}`,
    }),
    rollout(deployment),
    card({ title: "Allocations" }, list.view(answer, allocationTable, nothing)),
  ]);
}
