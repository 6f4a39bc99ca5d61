// Steppe's own mesh: services, upstreams, health and intentions.

import { path, put, remove } from "../core/api.js";
import { h } from "../core/dom.js";
import { session } from "../core/session.js";
import { act } from "../parts/action.js";
import { badge, button, card, code, heading, muted } from "../parts/basics.js";
import { meshGraph, nameOf, verdictOf } from "../parts/mesh-graph.js";
import { empty, emptyList } from "../parts/states.js";
import { table } from "../parts/table.js";

const ENDS = {
  Source: (each) => nameOf(each.Source),
  Destination: (each) => nameOf(each.Destination),
};

export function meshPage(page) {
  const watch = () => ({ route: "mesh/graph", query: { namespace: session.namespace } });
  const advice = ["Give a service ", code('provider = "nomad"'), " and a ", code("connect")];
  const nothing = emptyList("No service is in the mesh", [
    ...advice,
    " block, and it appears here.",
  ]);
  page.live({ watch }, ({ body: graph }) => [
    heading({ title: "Mesh" }),
    card({}, graph.Services.length > 0 ? meshGraph(graph) : nothing),
    h("div.columns", upstreams(graph), intentions(graph)),
  ]);
}

function upstreams({ Upstreams }) {
  const change = (each) => {
    const verb = each.Verdict.Allowed ? "Deny" : "Allow";
    return button(verb, () => decide(each, verb), { kind: "small", key: "change" });
  };
  const columns = {
    ...ENDS,
    Calls: (each) => badge(...verdictOf(each).toReversed()),
    "By.optional": ({ Verdict }) => Verdict && (Verdict.Intention ? "intention" : muted("default")),
    ".end": (each) => each.Verdict && change(each),
  };
  const nothing = empty("No upstreams", "List what a service calls in its sidecar's proxy block.");
  return card(
    { title: "Upstreams" },
    Upstreams.length ? table(Upstreams, columns, route) : nothing,
  );
}

function intentions({ Intentions, DefaultIntention }) {
  const columns = {
    ...ENDS,
    Action: (each) => badge(each.Action),
    ".end": (each) => button("Delete", () => forget(each), { kind: "small" }),
  };
  const nothing = emptyList("No intentions", "Allow or deny an upstream to make one.");
  return card(
    { title: "Intentions", actions: muted(`The default is ${DefaultIntention}`) },
    Intentions.length > 0 ? table(Intentions, columns, route) : nothing,
  );
}

function route({ Source, Destination }) {
  const full = ({ Namespace, Name }) => `${Namespace}/${Name}`;
  return path`intention/${full(Source)}/${full(Destination)}`;
}

function described({ Source, Destination }) {
  return `from ${nameOf(Source)} to ${nameOf(Destination)}`;
}

function decide(pair, verb) {
  const text = "The proxies follow the new intention at once.";
  const title = `${verb} calls ${described(pair)}?`;
  return act({ title, text, verb, danger: verb === "Deny" }, async () => {
    await put(route(pair), {}, { Action: verb.toLowerCase() });
    return `${verb === "Deny" ? "Denied" : "Allowed"} calls ${described(pair)}`;
  });
}

function forget(intention) {
  const text = "A broader intention, or the default, decides these calls from then on.";
  const title = `Delete the intention ${described(intention)}?`;
  return act({ title, text, verb: "Delete", danger: true }, async () => {
    await remove(route(intention));
    return `Deleted the intention ${described(intention)}`;
  });
}
