// The batch jobs that wait, in the order in which they will be tried.

import { h } from "../core/dom.js";
import { session } from "../core/session.js";
import { button, card, heading, jobLink, muted, when } from "../parts/basics.js";
import { empty, emptyList } from "../parts/states.js";
import { table } from "../parts/table.js";

const PAGE_SIZE = 50;
const COLUMNS = {
  "Position.number.tight": (job) => job.Position,
  "Job.name": (job) => jobLink(job.JobID, job.Namespace),
  "Reason.prose": (job) => job.Reason,
  Namespace: (job) => job.Namespace,
  "Priority.number": (job) => job.Priority,
  Submitted: (job) => when(job.SubmitTime),
};

export function queuePage(page) {
  const from = () => page.query.get("from");
  const watch = () => ({
    route: "queue",
    query: { namespace: session.namespace, per_page: PAGE_SIZE, next_token: from() },
  });
  const turn = (label, position, keys, disabled) => {
    const onclick = () => {
      page.setQuery("from", position);
      page.refresh();
    };
    return button(label, onclick, { kind: "small", keys, disabled, repeats: true });
  };
  page.live({ watch }, ({ body: jobs, nextToken }) => {
    const nothing = from()
      ? empty("The queue is shorter now", "Go back to its start.")
      : emptyList("Nothing waits", "A batch job is here while it waits for room or for a job.");
    const footer = h(
      "footer.pager",
      muted("Positions count the jobs of all namespaces."),
      (from() || nextToken) && [
        turn("First page", "", "[", !from()),
        turn("Next page", nextToken, "]", !nextToken),
      ],
    );
    const keyOf = (job) => `${job.JobID}@${job.Namespace}`;
    return [
      heading({ title: "Queue" }),
      card(
        {},
        jobs.length > 0 ? table(jobs, COLUMNS, keyOf) : nothing,
        (jobs.length > 0 || from()) && footer,
      ),
    ];
  });
}
