// The list of all allocations.

import { session } from "../core/session.js";
import { allocationList, allocationTable } from "../parts/allocation-list.js";
import { card, heading, linkButton } from "../parts/basics.js";
import { emptyList } from "../parts/states.js";

export function allocationsPage(page) {
  const list = allocationList(page, "allocations", { namespace: session.namespace });
  const advice = "Each copy of a job's group becomes an allocation on a node.";
  const nothing = emptyList("No allocations", advice, linkButton("Run a job", "/ui/jobs/run"));
  const draw = (allocations) => allocationTable(allocations, { withJob: true });
  page.live(list, (answer) => [
    heading({ title: "Allocations" }),
    card({}, list.view(answer, draw, nothing)),
  ]);
}
