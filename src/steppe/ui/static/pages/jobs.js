// The list of jobs.

import { session } from "../core/session.js";
import { card, code, heading, linkButton } from "../parts/basics.js";
import { jobTable } from "../parts/job-table.js";
import { List, statusesIn } from "../parts/list.js";
import { empty } from "../parts/states.js";

export function jobsPage(page) {
  const list = new List(page, {
    route: "jobs",
    query: { namespace: session.namespace },
    searched: ["ID", "Name"],
    unsearched: 'ParentID == ""', // launched jobs are on their parent's page
    statuses: { ...statusesIn("Status", ["pending", "running", "dead"]), stopped: "Stop == true" },
  });
  const advice = ["Write one in the editor, or use ", code("steppe job run FILE"), "."];
  const nothing = empty("No jobs yet", advice, linkButton("Open the editor", "/ui/jobs/run"));
  const run = linkButton("Run a job", "/ui/jobs/run", { kind: "primary", keys: "r" });
  page.live(list, (answer) => [
    heading({ title: "Jobs", actions: run }),
    card({}, list.view(answer, jobTable, nothing)),
  ]);
}
