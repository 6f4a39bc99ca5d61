// A job as the servers hold it.

import { h } from "../../core/dom.js";
import { to } from "../../core/links.js";
import { card, link } from "../../parts/basics.js";

export function definitionTab(page, { id, namespace, route }) {
  const actions = link(to.job(id, namespace, "edit"), "Open its job file");
  const view = (_, job) =>
    card({ title: "As stored", actions }, h("pre.text", JSON.stringify(job, null, 2)));
  return { watch: () => ({ route, query: { namespace } }), view };
}
