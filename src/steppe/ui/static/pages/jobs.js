// The list of jobs.

import { session } from "../core/session.js";
import { card, code, heading, linkButton } from "../parts/basics.js";
import { HEALTHS, TOP_LEVEL } from "../parts/health.js";
import { jobTable } from "../parts/job-table.js";
import { List, statusesIn } from "../parts/list.js";
import { emptyList } from "../parts/states.js";

const ORDERS = {
  name: ["By name", { sort: "name" }],
  health: ["Worst first", { sort: "health" }],
  newest: ["Newest first", { sort: "submitted", reverse: true }],
  oldest: ["Oldest first", { sort: "submitted" }],
  priority: ["By priority", { sort: "priority", reverse: true }],
  namespace: ["By namespace", { sort: "namespace" }],
  type: ["By type", { sort: "type" }],
};

export function jobsPage(page) {
  const list = new List(page, {
    route: "jobs/health",
    query: { namespace: session.namespace },
    searched: ["ID", "Name"],
    unsearched: TOP_LEVEL,
    statusName: "Health",
    statuses: statusesIn("Health", Object.keys(HEALTHS)),
    orders: ORDERS,
  });
  const advice = ["Write one in the editor, or use ", code("steppe job run FILE"), "."];
  const nothing = emptyList("No jobs yet", advice, linkButton("Open the editor", "/ui/jobs/run"));
  const run = linkButton("Run a job", "/ui/jobs/run", { kind: "primary", keys: "r" });
  page.live(list, (answer) => [
    heading({ title: "Jobs", actions: run }),
    card({}, list.view(answer, jobTable, nothing)),
  ]);
}
