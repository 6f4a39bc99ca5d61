// The services of Steppe's own service discovery, and their instances.

import { get, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { number } from "../core/format.js";
import { to } from "../core/links.js";
import { homeNamespace, session } from "../core/session.js";
import * as ui from "../parts/basics.js";
import { List, statusesIn } from "../parts/list.js";
import { addressLink, INSTANCE_TONES } from "../parts/services.js";
import { empty, emptyList } from "../parts/states.js";
import { table } from "../parts/table.js";
import { IngressTraffic, MeshTraffic } from "../parts/traffic.js";
import { routeTable } from "./ingress.js";

export function servicesPage(page) {
  const list = new List(page, {
    route: "services/summary",
    query: { namespace: session.namespace },
    searched: ["Name"],
    statuses: { "some critical": "Critical != 0", "none passing": "Passing == 0" },
  });
  const columns = {
    "Name.name": (each) => ui.link(to.service(each.Name, each.Namespace), each.Name),
    "Instances.third": instancesBar,
    Namespace: (each) => each.Namespace,
    Jobs: (each) => ui.inline(each.Jobs.map((job) => ui.jobLink(job, each.Namespace))),
    "Tags.prose": (each) => tags(each.Tags),
  };
  const draw = (services) => table(services, columns, (each) => `${each.Name}@${each.Namespace}`);
  const advice = ["Running services with ", ui.code('provider = "nomad"'), " are listed here."];
  page.live(list, (answer) => [
    ui.heading({ title: "Services" }),
    ui.card({}, list.view(answer, draw, emptyList("No services", advice))),
  ]);
}

export function servicePage(page, name, namespace = homeNamespace()) {
  const list = new List(page, {
    route: path`service/${name}`,
    query: { namespace, all: true },
    searched: ["Address", "AllocID", "JobID"],
    statuses: statusesIn("Health", Object.keys(INSTANCE_TONES)),
  });
  const isOurs = (route) => route.Service === name;
  let ingress = null;
  const read = async () => (ingress = await get("ingress/status", { namespace }));
  const traffic = [new IngressTraffic(page, read, isOurs), new MeshTraffic(page, name, namespace)];
  const columns = {
    Address: (each) => addressLink(each.Address, each.Port),
    Health: (each) =>
      ui.inline(
        ui.badge(each.Health, INSTANCE_TONES[each.Health]),
        each.Withdrawn && ui.badge("withdrawn", "warn"),
      ),
    Job: (each) => ui.jobLink(each.JobID, namespace),
    Allocation: (each) => ui.idLink(to.allocation(each.AllocID), each.AllocID),
    Node: (each) => ui.idLink(to.node(each.NodeID), each.NodeID),
    "Tags.prose": (each) => tags(each.Tags),
  };
  const none = empty("No instances", `Nothing in namespace ${namespace} registers this service.`);
  page.live(list, (answer) => {
    const routes = ingress?.Routes.filter(isOurs) ?? [];
    const trail = [ui.link("/ui/services", "Services")];
    const instances = list.view(answer, (some) => table(some, columns), none);
    return [
      ui.heading({ trail, title: name, badges: ui.muted(`in namespace ${namespace}`) }),
      ui.card({ title: "Instances" }, instances),
      routes.length > 0 &&
        ui.card({ title: "Ingress routes" }, routeTable(routes, ingress.Proxies, traffic[0])),
      traffic.map((each) => each.view()),
    ];
  });
}

function instancesBar({ Instances, Passing, Critical }) {
  const parts = [
    ["good", Passing],
    ["bad", Critical],
    ["warn", Instances - Passing - Critical],
  ];
  const label = `${number(Passing)} of ${number(Instances)} passing`;
  return h("div.metered", ui.bar(parts, Instances, label), label);
}

function tags(names) {
  return names?.length > 0 ? names.join(", ") : ui.muted("–");
}
