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

/** Not every reason is a constraint that the job has. */
function ruledOut(reason, nodes) {
  if (/^driver .* is not supported yet$/.test(reason)) {
    return `Steppe has no ${reason.replace(" is not supported yet", "")}. Check its spelling.`;
  }
  if (reason.endsWith(" is not supported yet")) return `No node can take it: ${reason}.`;
  return `Ruled out on ${nodes}: ${reason}.`;
}

function reasons(metric) {
  const each = (counts, say) =>
    Object.entries(counts ?? {}).map(([name, nodes]) => say(name, counted(nodes, "node")));
  return [
    ...(metric.NodesEvaluated ? [] : ["No ready node is in the job's datacenters and pool."]),
    ...each(metric.ClassFiltered, (name, nodes) => `Class "${name}" rules out ${nodes}.`),
    ...each(metric.ConstraintFiltered, ruledOut),
    ...each(metric.DimensionExhausted, (name, nodes) => `Exhausted on ${nodes}: ${name}.`),
    ...(metric.QuotaExhausted ?? []).map((limit) => `The quota is reached: ${limit}.`),
  ];
}
