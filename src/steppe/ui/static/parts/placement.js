// Why the scheduler found no node.

import { h } from "../core/dom.js";
import { counted } from "../core/format.js";
import { note, sentences } from "./basics.js";

export function placementFailures(byGroup) {
  return Object.entries(byGroup ?? {}).map(([group, metric]) => {
    const unplaced = counted(metric.CoalescedFailures + 1, "allocation");
    const title = h("b", `Group "${group}": ${unplaced} cannot be placed.`);
    return note("warn", title, sentences(reasons(metric)));
  });
}

function reasons(metric) {
  const each = (counts, say) =>
    Object.entries(counts ?? {}).map(([name, nodes]) => say(name, counted(nodes, "node")));
  return [
    ...(metric.NodesEvaluated ? [] : ["No ready node is in the job's datacenters and pool."]),
    ...each(metric.ClassFiltered, (name, nodes) => `Class "${name}" rules out ${nodes}.`),
    ...each(metric.ConstraintFiltered, (name, nodes) => `Constraint ${name} rules out ${nodes}.`),
    ...each(metric.DimensionExhausted, (name, nodes) => `Exhausted on ${nodes}: ${name}.`),
    ...(metric.QuotaExhausted ?? []).map((limit) => `The quota is reached: ${limit}.`),
  ];
}
