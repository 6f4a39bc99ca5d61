// The ingress: its routes, their certificates, and the proxies that serve them.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { toDate } from "../core/format.js";
import { to } from "../core/links.js";
import { session } from "../core/session.js";
import * as ui from "../parts/basics.js";
import { routeLink } from "../parts/services.js";
import { empty, emptyList } from "../parts/states.js";
import { table } from "../parts/table.js";
import { IngressTraffic, perSecond } from "../parts/traffic.js";

const MOST_LISTED = 100;

export function ingressPage(page) {
  let reading = null; // the page and its charts share one request, since it calls every proxy
  const read = () =>
    (reading ??= get("ingress/status", { namespace: session.namespace }).finally(() => {
      setTimeout(() => (reading = null), 1000);
    }));
  const traffic = new IngressTraffic(page, read);
  const oninput = ({ target }) => {
    page.setQuery("search", target.value);
    page.redraw();
  };
  page.live({ load: read }, ({ Routes, Certificates, Proxies }) => {
    const search = page.query.get("search") ?? "";
    const fits = (...texts) => texts.join(" ").toLowerCase().includes(search.trim().toLowerCase());
    const routes = Routes.filter((each) => fits(each.Host + each.Path, each.Service, each.JobID));
    const hosts = new Set(routes.map((each) => each.Host));
    const certificates = Certificates.filter((each) => hosts.has(each.Host) || fits(each.Host));
    const box = { type: "search", placeholder: "Filter", "aria-label": "Filter the routes" };
    const filter = h("input", { ...box, value: search, oninput, ...ui.shortcut("f") });
    const nothing = search
      ? empty("Nothing matches", "The filter looks at addresses, services and jobs.")
      : emptyList("No routes", ["Give a service an ", ui.code("ingress"), " block with a host."]);
    const isServed = Proxies.some((each) => each.EnvoyVersion);
    return [
      ui.heading({ title: "Ingress" }),
      Routes.length > 0 && !isServed && ui.note("bad", "No proxy is known to serve these routes."),
      ui.card(
        { title: "Routes", actions: (Routes.length > 0 || search) && filter },
        routes.length > 0 ? some(routes, (each) => routeTable(each, Proxies, traffic)) : nothing,
      ),
      traffic.view(),
      certificates.length > 0 &&
        ui.card({ title: "Certificates" }, some(certificates, certificateTable)),
      ui.card({ title: "Proxies" }, proxyTable(Proxies)),
    ];
  });
}

function some(records, draw) {
  const rest = `${MOST_LISTED} of ${records.length} are shown. Use the filter to see others.`;
  const footer = records.length > MOST_LISTED && h("footer.pager", ui.muted(rest));
  return [draw(records.slice(0, MOST_LISTED)), footer];
}

export function routeTable(routes, proxies, traffic) {
  const columns = {
    "Address.name": (route) => routeLink(route, proxies),
    Instances: ({ Backends, Instances }) => {
      const serving = (Backends ?? []).length;
      const tone = serving === 0 ? "bad" : serving < Instances ? "warn" : "good";
      return ui.badge(`${serving} of ${Instances} healthy`, tone);
    },
    "Requests.number": (route) => {
      const rate = traffic.rateOf(route);
      return rate === null ? ui.muted("–") : perSecond(rate);
    },
    Service: (route) => ui.link(to.service(route.Service, route.Namespace), route.Service),
    Job: (route) => ui.jobLink(route.JobID, route.Namespace),
    Namespace: (route) => route.Namespace,
  };
  return table(routes, columns, (route) => route.Host + route.Path);
}

function certificateTable(certificates) {
  const state = ({ ExpiresAt, Problem }) => {
    if (!ExpiresAt) return ui.badge("not issued", Problem ? "bad" : "busy");
    if (toDate(ExpiresAt) <= Date.now()) return ui.badge("expired", "bad");
    return Problem ? ui.badge("not renewed", "warn") : ui.badge("valid", "good");
  };
  const columns = {
    "Host.name": (each) => each.Host,
    State: state,
    Issuer: (each) => (each.Issuer === "cluster" ? "The ingress's own CA" : each.Issuer),
    Expires: (each) => ui.when(each.ExpiresAt),
    "Next order": (each) => ui.when(each.NextAttemptAt),
    "Problem.prose": certificates.some((each) => each.Problem) && ((each) => each.Problem),
  };
  return table(certificates, columns, (each) => each.Host);
}

function proxyTable(proxies) {
  if (proxies.length === 0) {
    const advice = ["Set ", ui.code("enabled = true"), " in the ingress block of a node's agent."];
    return empty("No node that is up runs the ingress", advice);
  }
  const columns = {
    "Node.name": (each) => ui.link(to.node(each.NodeID), each.NodeName),
    State: ({ EnvoyVersion, Problem }) =>
      EnvoyVersion ? ui.badge("serving", Problem ? "warn" : "good") : ui.badge("no answer", "warn"),
    Address: (each) => each.Address,
    "HTTP port.number": (each) => each.HTTPPort || ui.muted("–"),
    "HTTPS port.number": (each) => each.HTTPSPort || ui.muted("–"),
    Envoy: (each) => each.EnvoyVersion || ui.muted("–"),
    "Problem.prose": proxies.some((each) => each.Problem) && ((each) => each.Problem),
  };
  return table(proxies, columns, (each) => each.NodeID);
}
