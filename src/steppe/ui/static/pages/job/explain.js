// The sentences of `job explain`.

import { get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { to } from "../../core/links.js";
import { badge, card, idLink, sentences } from "../../parts/basics.js";
import { causes } from "../../parts/causes.js";
import { pager } from "../../parts/list.js";
import { table } from "../../parts/table.js";
import { noAllocations } from "./overview.js";

const PAGE_SIZE = 50;

export function explainTab(page, { id, namespace, route }) {
  let position = Math.max(parseInt(page.query.get("page")) || 0, 1) - 1;
  const turn = (step) => {
    position += step;
    page.setQuery("page", position > 0 && position + 1);
    page.redraw();
  };
  const columns = {
    ID: (each) => idLink(to.allocation(each.ID), each.ID),
    "Copy.tight": (each) => each.Name.slice(id.length + 1),
    // Not in green: that it runs does not say that it works.
    Status: ({ ClientStatus }) =>
      ClientStatus === "running" ? badge(ClientStatus, "quiet") : badge(ClientStatus),
    "Node.tight": (each) => each.NodeName,
    "Why.prose": (each) => sentences(each.Sentences),
  };
  const view = ({ body: health }, job, explanation) => {
    const { Job, Allocations } = explanation;
    const shown = Allocations.slice(position * PAGE_SIZE, (position + 1) * PAGE_SIZE);
    return [
      causes(explanation, health),
      card({ title: "The job" }, h("div.stack", sentences(Job))),
      card(
        { title: "Each allocation" },
        Allocations.length > 0 ? table(shown, columns) : noAllocations(job),
        pager(position, Allocations.length > (position + 1) * PAGE_SIZE, turn),
      ),
    ];
  };
  return {
    watch: () => ({ route: `${route}/health`, query: { namespace } }),
    load: () => get(`${route}/explain`, { namespace }),
    view,
  };
}
