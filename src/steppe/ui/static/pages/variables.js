// The list of variables.

import { to } from "../core/links.js";
import { session } from "../core/session.js";
import { card, heading, link, linkButton, when } from "../parts/basics.js";
import { List } from "../parts/list.js";
import { emptyList } from "../parts/states.js";
import { table } from "../parts/table.js";

const COLUMNS = {
  "Path.name": (each) => link(to.variable(each.Path, each.Namespace), each.Path),
  Namespace: (each) => each.Namespace,
  Modified: (each) => when(each.ModifyTime),
};

const ORDERS = { path: ["A to Z", {}], reversed: ["Z to A", { reverse: true }] };

export function variablesPage(page, prefix) {
  const query = { namespace: session.namespace, prefix };
  const list = new List(page, { route: "vars", query, searched: ["Path"], orders: ORDERS });
  const draw = (all) => table(all, COLUMNS, (each) => `${each.Path}@${each.Namespace}`);
  const advice = "Create one at nomad/jobs/NAME, and that job's templates can read it.";
  page.live(list, (answer) => [
    heading({
      trail: prefix ? [link("/ui/variables", "Variables")] : [],
      title: prefix ? `Variables under ${prefix}` : "Variables",
      actions: linkButton("New variable", "/ui/variables/new", { kind: "primary", keys: "c" }),
    }),
    card({}, list.view(answer, draw, emptyList("No variables", advice))),
  ]);
}
